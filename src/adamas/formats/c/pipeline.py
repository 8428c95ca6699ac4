"""An exported pipeline as C, in doubles: `prepare_*` runs before the network, and `restore_*` after it."""

from collections.abc import Mapping
from itertools import accumulate

from adamas.data.pipeline.operations import Fill, IsMissing, Logarithm, Mark, Scale, SoftClip
from adamas.formats.c import texts
from adamas.formats.c.literals import number, remark, table
from adamas.formats.pipeline import operations as exported
from adamas.formats.pipeline.operations import (
    REFUSED,
    ExportedOperation,
    ExportedPipeline,
    Feature,
    RawColumn,
)
from adamas.kernels.plain.source import indented

_TableNumbers = Mapping[ExportedOperation, int]
"""The number in the C name of each lookup's table."""

_CHECK_DOUBLE = """#if DBL_MANT_DIG < 53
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


def starts(pipeline: ExportedPipeline) -> dict[RawColumn, int]:
    """Return the offset of each column of numbers in a raw row."""
    offsets = accumulate((source.size for source in pipeline.numbers), initial=0)
    return dict(zip(pipeline.numbers, offsets, strict=False))


def raw_size(pipeline: ExportedPipeline) -> int:
    """Return how many doubles a raw row has."""
    return sum(source.size for source in pipeline.numbers)


def definitions(pipelines: Mapping[str, ExportedPipeline]) -> str:
    """Return `prepare_VERB` and any `restore_VERB` for each exported function's verb, with shared tables."""
    features = [f for pipeline in pipelines.values() for row in pipeline.inputs.values() for f in row]
    operations = dict.fromkeys(operation for feature in features for operation in feature.operations)
    text_lookups = [op for op in operations if isinstance(op, exported.TextLookup)]
    number_lookups = [op for op in operations if isinstance(op, exported.NumberLookup) and op.keys]
    tables: dict[ExportedOperation, int] = {lookup: n for n, lookup in enumerate(text_lookups)}
    parts = [_CHECK_DOUBLE, _FIND] if number_lookups else [_CHECK_DOUBLE]
    parts += texts.definitions(text_lookups)
    for n, lookup in enumerate(number_lookups):
        tables[lookup] = n
        parts.append(table(f"lookup_{n}", [*lookup.keys, *lookup.codes], "double"))
    for verb, pipeline in pipelines.items():
        parts.append(_prepare_function(verb, pipeline, tables))
        if pipeline.targets:
            parts.append(_restore_function(verb, pipeline))
    return "\n".join(parts)


def _prepare_function(verb: str, pipeline: ExportedPipeline, tables: _TableNumbers) -> str:
    offsets = starts(pipeline) | {source: index for index, source in enumerate(pipeline.texts)}
    arguments = ["const double *raw"] if pipeline.numbers else []
    if pipeline.texts:
        arguments.append("const char *const *texts")
    arguments += [f"float *x{n}" for n in range(len(pipeline.inputs))]
    lines = ["/* False if the row is refused. */", f"static bool prepare_{verb}({', '.join(arguments)}) {{"]
    for n, features in enumerate(pipeline.inputs.values()):
        for feature in features:
            lines += _feature_loop(feature, offsets[feature.source], f"x{n}", tables)
    return indented([*lines, "return true;", "}"])


def _feature_loop(feature: Feature, offset: int, out: str, tables: _TableNumbers) -> list[str]:
    """Return a loop that writes a feature through the pointer `out`. Each OneHot nests a further loop."""
    lines = [f"/* {remark(feature.source.name)} */", f"for (i32 n = 0; n < {feature.source.size}; n++) {{"]
    if not feature.source.is_text:
        lines.append(f"double v0 = raw[{offset} + n];")
    depth = 0
    for operation in feature.operations:
        if isinstance(operation, exported.TextLookup):
            lines += texts.statements(operation, tables[operation], f"texts[{offset}]", "v0")
        elif isinstance(operation, exported.OneHot):
            depth += 1
            lines.append(f"for (i32 c{depth} = 1; c{depth} <= {operation.count}; c{depth}++) {{")
            lines.append(f"double v{depth} = v{depth - 1} == c{depth};")
        else:
            lines += statements(operation, f"v{depth}", tables)
    lines += [f"if (!(fabs(v{depth}) <= (double)FLT_MAX)) return false;", f"*{out}++ = (float)v{depth};"]
    return lines + ["}"] * (depth + 1)


def statements(operation: ExportedOperation, x: str, tables: _TableNumbers) -> list[str]:
    """Return statements that apply the operation to the variable `x` in place, or else return false."""
    match operation:
        case Mark(markers):
            return [f"if ({x} == {number(float(marker))}) {x} = (double)NAN;" for marker in markers]
        case Fill(value):
            return [f"if ({x} != {x}) {x} = {number(float(value))};"]
        case IsMissing():
            return [f"{x} = {x} != {x};"]
        case Scale(centre, spread):
            return [f"{x} = ({x} - {number(centre)}) * {number(1 / spread)};"]
        case SoftClip(scale, least, most, curvature):
            return [
                f"if (fabs({x}) <= DBL_MAX) {{",
                *statements(scale, x, tables),
                f"if ({x} < {number(least)}) {x} = {number(least)};",
                f"if ({x} > {number(most)}) {x} = {number(most)};",
                f"{x} /= sqrt({x} * {x} * {number(curvature)} + 1);",
                "}",
            ]
        case exported.Brightness():
            return [f"{x} = 255 * ({x} < 0 ? -log(1 - {x}) : {x} > 1 ? 1 + log({x}) : {x});"]
        case Logarithm(offset):
            return [f"{x} += {number(offset)};", f"if ({x} <= 0) return false;", f"{x} = log({x});"]
        case exported.CheckInteger(least, most):
            return [f"if ({x} < {number(least)} || {x} > {number(most)} || floor({x}) < {x}) return false;"]
        case exported.NumberLookup(keys, _, otherwise):
            missing = f"if ({x} != {x}) {x} = 0;"
            unknown = "else return false;" if otherwise == REFUSED else f"else {x} = {otherwise};"
            if not keys:
                return [missing, unknown]
            name = f"lookup_{tables[operation]}"
            known = f"else if (at >= 0) {x} = {name}[{len(keys)} + at];"
            return ["{", f"const i32 at = find({name}, {len(keys)}, {x});", missing, known, unknown, "}"]
    raise NotImplementedError(operation)


def _restore_function(verb: str, pipeline: ExportedPipeline) -> str:
    lines = [
        "/* To the target's own units. */",
        f"static void restore_{verb}(const float *from, double *to) {{",
    ]
    for target in pipeline.targets:
        lines += [f"for (i32 n = 0; n < {target.width}; n++) {{", "double y = (double)*from++;"]
        lines += [*map(undoing, target.scalings), "*to++ = y;", "}"]
    return indented([*lines, "}"])


def undoing(operation: Scale | Logarithm) -> str:
    """Return the statement that undoes the operation on the variable `y`."""
    if isinstance(operation, Scale):
        return f"y = y * {number(operation.spread)} + {number(operation.centre)};"
    return f"y = exp(y) - {number(operation.offset)};"
