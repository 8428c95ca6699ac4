"""The function that tells whether a compiler and a chip give the answers that Adamas does.

A few rows cannot reach every weight, behind a dead unit or in an embedding, so it also sums the tables' bits.
"""

import numpy as np

from adamas.formats.c.functions import TEXT, Function
from adamas.formats.c.spelling import initialised, quoted, table
from adamas.formats.c.vectors import CASES, Array, cases
from adamas.kernels.plain.source import indented

_TOLERANCE = 1e-4
_MULTIPLIER = 16777619  # Odd, so that a change to any one number changes the sum.
_MOST_ON_THE_STACK = 256
_SUMMED = f"""/* Through volatile, it reads the memory itself, and not what the compiler knows of it. */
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
_DIFFERS = """static int differs_KIND(const KIND *y, const KIND *expected, i32 count, KIND tolerance) {
    for (i32 n = 0; n < count; n++) {
        const KIND a = y[n], b = expected[n];
        if (!(a == b || (a - b <= tolerance && b - a <= tolerance) || (a != a && b != b))) return 1;
    }
    return 0;
}
"""


def _checksum(tables: dict[str, Array]) -> int:
    entries = np.concatenate([array.ravel() for array in tables.values()])
    bits = np.where(np.isnan(entries), np.uint32(0), entries.view(np.uint32))[::-1]
    powers = np.cumprod(np.full(len(bits) - 1, _MULTIPLIER, np.uint32), dtype=np.uint32)
    return (int(bits[0]) + int((bits[1:] * powers).sum(dtype=np.uint32))) % 2**32


def signature(function: Function) -> str:
    return f"int {function.prefix}_self_test(float work[{function.macro('WORK_SIZE')}])"


def definition(functions: list[Function], weights: dict[str, Array], tables: dict[str, Array]) -> str:
    kinds = sorted({each.kind for function in functions for each in (*function.outputs, *function.state)})
    parts = [*[_SUMMED] * bool(tables), *(_DIFFERS.replace("KIND", kind) for kind in kinds)]
    lines = [f"{signature(functions[0])} {{", "int failures = 0;"]
    if tables:
        lines += ["u32 sum = 0;", *(f"sum = summed(sum, {name}, {t.size});" for name, t in tables.items())]
        lines.append(f"failures += sum != {_checksum(tables):#x}UL;")
    for function in functions:
        vectors, calls = _calls(function, weights)
        parts += vectors
        lines += calls
    return "\n".join([*parts, indented([*lines, "return failures;", "}"])])


def _calls(function: Function, weights: dict[str, Array]) -> tuple[list[str], list[str]]:
    """The test vectors, and the statements that use them."""
    given, expected = zip(*cases(function, weights), strict=True)
    written, start = [*function.outputs, *function.state], f"{function.verb}_test"
    arrays = [np.stack(rows) for part in (given, expected) for rows in zip(*part, strict=True)]
    named = dict(zip((*function.inputs, *written), arrays, strict=True))
    vectors = [
        initialised(f"static const {TEXT} {start}_{each.name}", [*map(quoted, array.ravel())])
        if each.kind == TEXT
        else table(f"{start}_{each.name}", array, each.kind)
        for each, array in named.items()
    ]

    lines = ["{"]
    lines += [f"{'static ' * (e.size > _MOST_ON_THE_STACK)}{e.kind} {e.name}[{e.macro}];" for e in written]
    lines += ["memset(state, 0, sizeof state);" for _ in function.state]
    arguments = [f"{start}_{e.name} + n * {e.macro}" for e in function.inputs] + [e.name for e in written]
    lines += [
        f"for (i32 n = 0; n < {CASES}; n++) {{",
        f"(void){function.name}({', '.join(arguments)}, work);",
    ]
    for each in written:
        sizes = np.abs(named[each])
        tolerance = _TOLERANCE * sizes[sizes <= np.finfo(each.kind[0]).max].max(initial=1)
        wanted = f"{start}_{each.name} + n * {each.macro}"
        limit = f"{tolerance:.3e}{'f' * (each.kind == 'float')}"
        lines.append(f"failures += differs_{each.kind}({each.name}, {wanted}, {each.macro}, {limit});")
    return vectors, [*lines, "}", "}"]
