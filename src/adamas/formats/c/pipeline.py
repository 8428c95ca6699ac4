"""A pipeline's arithmetic as C, in double: `prepare` before the network, and `restore` after it."""

import math
from collections.abc import Mapping
from itertools import accumulate

from adamas.formats.c import texts
from adamas.formats.c.spelling import number, remark, table
from adamas.formats.pipeline import operations as steps
from adamas.formats.pipeline.operations import ExportedPipeline, Feature, Operation, Source
from adamas.kernels.plain.source import indented

_DOUBLE = """#if DBL_MANT_DIG < 53
#error "The preprocessing needs double to have 64 bits. Export the model with preprocessing=False."
#endif
"""
_FIND = """/* Its place among the rising keys, or -1. */
static i32 find(const double *keys, i32 count, double x) {
    i32 low = 0, high = count - 1;
    while (low < high) {
        const i32 middle = low + (high - low) / 2;
        if (keys[middle] < x) low = middle + 1; else high = middle;
    }
    return keys[low] == x ? low : -1;
}
"""


def starts(preprocessing: ExportedPipeline) -> dict[Source, int]:
    """Where each column of numbers lies in a raw row."""
    sizes = (math.prod(source.shape) for source in preprocessing.numbers)
    return dict(zip(preprocessing.numbers, accumulate(sizes, initial=0), strict=False))


def raw_size(preprocessing: ExportedPipeline) -> int:
    return sum(math.prod(source.shape) for source in preprocessing.numbers)


def definitions(described: Mapping[str, ExportedPipeline]) -> str:
    """`prepare_VERB` and any `restore_VERB` for each function's verb, which share their tables."""
    features = (f for own in described.values() for row in own.inputs.values() for f in row)
    operations = dict.fromkeys(operation for feature in features for operation in feature.operations)
    of_text = [each for each in operations if isinstance(each, steps.TextLookup)]
    of_numbers = [each for each in operations if isinstance(each, steps.Lookup) and each.keys]
    tables: dict[Operation, int] = {each: n for n, each in enumerate(of_text)}
    tables |= {each: n for n, each in enumerate(of_numbers)}
    parts = [_DOUBLE, *[_FIND] * bool(of_numbers), *texts.definitions(of_text)]
    parts += [table(f"lookup_{n}", [*each.keys, *each.codes], "double") for n, each in enumerate(of_numbers)]
    for verb, own in described.items():
        parts += [_preparing(verb, own, tables), *[_restoring(verb, own)] * bool(own.targets)]
    return "\n".join(parts)


def _preparing(verb: str, preprocessing: ExportedPipeline, tables: Mapping[Operation, int]) -> str:
    places = starts(preprocessing) | {source: place for place, source in enumerate(preprocessing.texts)}
    arguments = ["const double *raw"] * bool(preprocessing.numbers)
    arguments += ["const char *const *texts"] * bool(preprocessing.texts)
    arguments += [f"float *x{n}" for n in range(len(preprocessing.inputs))]
    lines = ["/* False if the row is refused. */", f"static bool prepare_{verb}({', '.join(arguments)}) {{"]
    for n, features in enumerate(preprocessing.inputs.values()):
        for feature in features:
            lines += _feature(feature, places[feature.source], f"x{n}", tables)
    return indented([*lines, "return true;", "}"])


def _feature(feature: Feature, start: int, into: str, tables: Mapping[Operation, int]) -> list[str]:
    size = math.prod(feature.source.shape)
    lines = [f"/* {remark(feature.source.name)} */", f"for (i32 n = 0; n < {size}; n++) {{"]
    lines += [] if feature.source.is_text else [f"double v0 = raw[{start} + n];"]
    depth = 0
    for operation in feature.operations:
        if isinstance(operation, steps.TextLookup):
            lines += texts.statements(operation, tables[operation], f"texts[{start}]", "v0")
        elif isinstance(operation, steps.OneHot):
            depth += 1
            lines.append(f"for (i32 c{depth} = 1; c{depth} <= {operation.count}; c{depth}++) {{")
            lines.append(f"double v{depth} = v{depth - 1} == c{depth};")
        else:
            lines += _operation(operation, f"v{depth}", tables)
    lines += [f"if (!(fabs(v{depth}) <= (double)FLT_MAX)) return false;", f"*{into}++ = (float)v{depth};"]
    return lines + ["}"] * (depth + 1)


def _operation(operation: Operation, x: str, tables: Mapping[Operation, int]) -> list[str]:
    match operation:
        case steps.Mark(markers):
            return [f"if ({x} == {number(marker)}) {x} = (double)NAN;" for marker in markers]
        case steps.Fill(value):
            return [f"if ({x} != {x}) {x} = {number(value)};"]
        case steps.IsMissing():
            return [f"{x} = {x} != {x};"]
        case steps.Scale(centre, spread):
            return [f"{x} = ({x} - {number(centre)}) * {number(1 / spread)};"]
        case steps.SoftClip(scale, least, most, curvature):
            return [
                f"if (fabs({x}) <= DBL_MAX) {{",
                *_operation(scale, x, tables),
                f"if ({x} < {number(least)}) {x} = {number(least)};",
                f"if ({x} > {number(most)}) {x} = {number(most)};",
                f"{x} /= sqrt({x} * {x} * {number(curvature)} + 1);",
                "}",
            ]
        case steps.Brightness():
            return [f"{x} = 255 * ({x} < 0 ? -log(1 - {x}) : {x} > 1 ? 1 + log({x}) : {x});"]
        case steps.Logarithm(offset):
            return [f"{x} += {number(offset)};", f"if ({x} <= 0) return false;", f"{x} = log({x});"]
        case steps.Whole(least, most):
            return [f"if ({x} < {number(least)} || {x} > {number(most)} || floor({x}) < {x}) return false;"]
        case steps.Lookup(keys, _, otherwise):
            missing = f"if ({x} != {x}) {x} = 0;"
            unknown = "else return false;" if otherwise is None else f"else {x} = {otherwise};"
            if not keys:
                return [missing, unknown]
            name = f"lookup_{tables[operation]}"
            found = f"else if (at >= 0) {x} = {name}[{len(keys)} + at];"
            return ["{", f"const i32 at = find({name}, {len(keys)}, {x});", missing, found, unknown, "}"]
    raise NotImplementedError(operation)


def _restoring(verb: str, preprocessing: ExportedPipeline) -> str:
    lines = [
        "/* To the target's own units. */",
        f"static void restore_{verb}(const float *from, double *to) {{",
    ]
    for target in preprocessing.targets:
        lines += [f"for (i32 n = 0; n < {target.width}; n++) {{", "double y = (double)*from++;"]
        lines += [
            f"y = y * {number(each.spread)} + {number(each.centre)};"
            if isinstance(each, steps.Scale)
            else f"y = exp(y) - {number(each.offset)};"
            for each in target.undone
        ]
        lines += ["*to++ = y;", "}"]
    return indented([*lines, "}"])
