"""Generating the C function that checks whether a compiler and a chip give the same answers as Adamas.

A few rows cannot reach every weight, such as those behind a dead unit or in an embedding, so the function
also checks a sum of the tables' bits.
"""

import numpy as np

from adamas.formats.c.functions import TEXT, ExportedFunction
from adamas.formats.c.spelling import initialised, quoted, table
from adamas.formats.c.test_vectors import CASES, Array, make_cases
from adamas.formats.native.model_file import Contents
from adamas.kernels.plain.source import indented

_TOLERANCE = 1e-4
_MULTIPLIER = 16777619  # Odd, so that a change to any one number changes the sum.
_MAX_STACK_ELEMENTS = 256
_CHECKSUM_FUNCTION = f"""\
/* Through volatile, it reads the memory itself, and not what the compiler knows of it. */
static u32 summed(u32 sum, const volatile float *table, i32 count) {{
    for (i32 n = 0; n < count; n++) {{
        const float entry = table[n];
        u32 bits = 0;
        if (entry == entry) memcpy(&bits, &entry, sizeof bits);
        sum = (u32)((sum * {_MULTIPLIER}UL + bits) & 0xFFFFFFFFUL);
    }}
    return sum;
}}
"""
_COMPARISON_FUNCTION = """\
static int differs_KIND(const KIND *y, const KIND *expected, i32 count, KIND tolerance) {
    for (i32 n = 0; n < count; n++) {
        const KIND a = y[n], b = expected[n];
        if (!(a == b || (a - b <= tolerance && b - a <= tolerance) || (a != a && b != b))) return 1;
    }
    return 0;
}
"""


def _checksum(tables: dict[str, Array]) -> int:
    """Return the sum that `_CHECKSUM_FUNCTION` gives for these tables in turn."""
    entries = np.concatenate([array.ravel() for array in tables.values()])
    bits = np.where(np.isnan(entries), np.uint32(0), entries.view(np.uint32))[::-1]
    powers = np.cumprod(np.full(len(bits) - 1, _MULTIPLIER, np.uint32), dtype=np.uint32)
    return (int(bits[0]) + int((bits[1:] * powers).sum(dtype=np.uint32))) % 2**32


def signature(function: ExportedFunction) -> str:
    return f"int {function.prefix}_self_test(float work[{function.macro('WORK_SIZE')}])"


def definition(functions: list[ExportedFunction], contents: Contents, tables: dict[str, Array]) -> str:
    """Return the self-test with its helpers and test vectors. `tables` are the source's constant arrays."""
    names = (weight.value.attrs["name"] for weight in contents.network.weights)
    weights = dict(zip(names, contents.weights, strict=True))
    c_types = sorted(
        {argument.c_type for function in functions for argument in (*function.outputs, *function.state)}
    )
    parts = [_CHECKSUM_FUNCTION] if tables else []
    parts += [_COMPARISON_FUNCTION.replace("KIND", c_type) for c_type in c_types]
    lines = [f"{signature(functions[0])} {{", "int failures = 0;"]
    if tables:
        lines += ["u32 sum = 0;", *(f"sum = summed(sum, {name}, {t.size});" for name, t in tables.items())]
        lines.append(f"failures += sum != {_checksum(tables):#x}UL;")
    for function in functions:
        vectors, calls = _test_calls(function, weights)
        parts += vectors
        lines += calls
    return "\n".join([*parts, indented([*lines, "return failures;", "}"])])


def _test_calls(function: ExportedFunction, weights: dict[str, Array]) -> tuple[list[str], list[str]]:
    """Return the definitions of one function's test vectors, and the statements that test it with them."""
    inputs, expected = zip(*make_cases(function, weights), strict=True)
    written = [*function.outputs, *function.state]
    stem = f"{function.verb}_test"
    arrays = [np.stack(rows) for part in (inputs, expected) for rows in zip(*part, strict=True)]
    arrays_by_argument = dict(zip((*function.inputs, *written), arrays, strict=True))
    vectors = [
        initialised(f"static const {TEXT} {stem}_{argument.name}", [*map(quoted, array.ravel())])
        if argument.c_type == TEXT
        else table(f"{stem}_{argument.name}", array, argument.c_type)
        for argument, array in arrays_by_argument.items()
    ]

    lines = ["{"]
    for argument in written:
        storage = "static " if argument.size > _MAX_STACK_ELEMENTS else ""
        lines.append(f"{storage}{argument.c_type} {argument.name}[{argument.macro}];")
    if function.state:
        lines.append("memset(state, 0, sizeof state);")
    arguments = [f"{stem}_{argument.name} + n * {argument.macro}" for argument in function.inputs]
    arguments += [argument.name for argument in written]
    lines += [
        f"for (i32 n = 0; n < {CASES}; n++) {{",
        f"(void){function.name}({', '.join(arguments)}, work);",
    ]
    for argument in written:
        magnitudes = np.abs(arrays_by_argument[argument])
        dtype, suffix = (np.float32, "f") if argument.c_type == "float" else (np.float64, "")
        tolerance = _TOLERANCE * magnitudes[magnitudes <= np.finfo(dtype).max].max(initial=1)
        expected_row = f"{stem}_{argument.name} + n * {argument.macro}"
        comparison = f"{argument.name}, {expected_row}, {argument.macro}, {tolerance:.3e}{suffix}"
        lines.append(f"failures += differs_{argument.c_type}({comparison});")
    return vectors, [*lines, "}", "}"]
