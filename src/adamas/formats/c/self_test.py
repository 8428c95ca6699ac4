"""Generating the C function that checks whether a compiler and a chip give the same answers as Adamas.

A few rows cannot reach every weight, such as those behind a dead unit or in an embedding, so the function
also checks a sum of the tables' bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.formats.c.functions import TEXT, ExportedFunction
from adamas.formats.c.jacobian import JacobianFunction
from adamas.formats.c.literals import C_TYPES, FLOATS, initialised, quoted, table
from adamas.formats.native.model_file import Contents
from adamas.formats.pipeline import reference
from adamas.graph.casts import NO_ANSWER
from adamas.graph.dtypes import converted
from adamas.graph.interpreter import interpret
from adamas.kernels.plain.source import indented
from adamas.nn.network import Network

Array = NDArray[Any]

CASES = 3
_TOLERANCE = 1e-4
_MULTIPLIER = 16777619  # Odd, so that a change to any one number changes the sum.
_MAX_STACK_ELEMENTS = 256
_CHECKSUM_FUNCTION = f"""\
/* Through volatile, it reads the memory itself, and not what the compiler knows of it. */
static u32 summed_KIND(u32 sum, const volatile float *table, i32 count) {{
    for (i32 n = 0; n < count; n++) {{
        const float entry = table[n];
        u32 bits = 0;
        if (entry == entry) memcpy(&bits, &entry, sizeof bits);
        sum = (u32)((sum * {_MULTIPLIER}UL + bits) & 0xFFFFFFFFUL);
    }}
    return sum;
}}
"""
_INTEGER_CHECKSUM_FUNCTION = f"""\
static u32 summed_KIND(u32 sum, const volatile KIND *table, i32 count) {{
    for (i32 n = 0; n < 2 * count; n++) {{
        const u32 bits = (u32)((u64)table[n / 2] >> (n % 2 * 32));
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


def _words(entries: Array) -> Array:
    if entries.dtype == np.float32:
        return np.where(np.isnan(entries), np.uint32(0), entries.view(np.uint32))
    return entries.astype("<i8").view("<u4")


def _checksum(tables: dict[str, Array]) -> int:
    """Return the sum that the checksum functions give for these tables in turn."""
    bits = np.concatenate([_words(array.ravel()) for array in tables.values()])[::-1]
    powers = np.cumprod(np.full(len(bits) - 1, _MULTIPLIER, np.uint32), dtype=np.uint32)
    return (int(bits[0]) + int((bits[1:] * powers).sum(dtype=np.uint32))) % 2**32


def signature(function: ExportedFunction) -> str:
    return f"int {function.prefix}_self_test(float work[{function.macro('WORK_SIZE')}])"


def definition(functions: list[ExportedFunction], contents: Contents, tables: dict[str, Array]) -> str:
    """Return the self-test with its helpers and test vectors. `tables` are the source's constant arrays."""
    weights = {weight.value.attrs["name"]: array for weight, array in contents.arrays.items()}
    c_types = sorted({arg.c_type for function in functions for arg in (*function.outputs, *function.state)})
    kinds = {name: C_TYPES[array.dtype.name] for name, array in tables.items()}
    parts = [
        (_CHECKSUM_FUNCTION if kind == "float" else _INTEGER_CHECKSUM_FUNCTION).replace("KIND", kind)
        for kind in sorted(set(kinds.values()))
    ]
    parts += [_COMPARISON_FUNCTION.replace("KIND", c_type) for c_type in c_types if c_type in FLOATS]
    lines = [f"{signature(functions[0])} {{", "int failures = 0;"]
    if tables:
        lines.append("u32 sum = 0;")
        lines += [f"sum = summed_{kinds[name]}(sum, {name}, {t.size});" for name, t in tables.items()]
        lines.append(f"failures += sum != {_checksum(tables):#x}UL;")
    for function in functions:
        vectors, calls = _test_calls(function, weights)
        parts += vectors
        lines += calls
    return "\n".join([*parts, indented([*lines, "return failures;", "}"])])


def _test_calls(function: ExportedFunction, weights: dict[str, Array]) -> tuple[list[str], list[str]]:
    """Return the definitions of one function's test vectors, and the statements that test it with them."""
    inputs, expected, least_sizes = zip(*_make_cases(function, weights), strict=True)
    written = [*function.outputs, *function.state]
    stem = f"{function.verb}_test"
    arrays = [np.stack(rows) for part in (inputs, expected) for rows in zip(*part, strict=True)]
    arrays_by_argument = dict(zip((*function.inputs, *written), arrays, strict=True))
    vectors = [
        initialised(f"static const {TEXT} {stem}_{arg.name}", [*map(quoted, array.ravel())])
        if arg.c_type == TEXT
        else table(f"{stem}_{arg.name}", array, arg.c_type)
        for arg, array in arrays_by_argument.items()
    ]

    lines = ["{", "int wrong = 0;"]
    for arg in written:
        storage = "static " if arg.size > _MAX_STACK_ELEMENTS else ""
        lines.append(f"{storage}{arg.declaration};")
    if function.state:
        lines.append("memset(state, 0, sizeof state);")
    arguments = [f"{stem}_{arg.name} + n * {arg.macro}" for arg in function.inputs]
    arguments += [arg.name for arg in written]
    lines += [
        f"for (i32 n = 0; n < {CASES}; n++) {{",
        f"(void){function.name}({', '.join(arguments)}, work);",
    ]
    for arg in written:
        expected_row = f"{stem}_{arg.name} + n * {arg.macro}"
        if arg.c_type not in FLOATS:
            lines.append(f"wrong += memcmp({arg.name}, {expected_row}, sizeof {arg.name}) != 0;")
            continue
        magnitudes = np.abs(arrays_by_argument[arg])
        dtype, suffix = (np.float32, "f") if arg.c_type == "float" else (np.float64, "")
        tolerance = _TOLERANCE * magnitudes[magnitudes <= np.finfo(dtype).max].max(initial=max(least_sizes))
        comparison = f"{arg.name}, {expected_row}, {arg.macro}, {tolerance:.3e}{suffix}"
        lines.append(f"wrong += differs_{arg.c_type}({comparison});")
    # A derivative jumps where a ReLU turns on, so one row's may hang on a rounding error.
    excused = len(written) if isinstance(function, JacobianFunction) else 0
    return vectors, [*lines, "}", f"if (wrong > {excused}) failures += wrong;", "}"]


def _make_cases(
    function: ExportedFunction, weights: dict[str, Array]
) -> list[tuple[list[Array], list[Array], float]]:
    """Return each test call's arguments, its expected outputs, and the least size to measure errors against.

    The calls of a step function form one sequence, and each one's last output is the new state.
    """
    network, preprocessing = function.network, function.preprocessing
    random = np.random.default_rng(0)
    state = [np.zeros(arg.size) for arg in function.state]
    cases = []
    for number in range(CASES):
        # The first case is positive, for networks that take logarithms or roots of their inputs.
        x = _random_inputs(network, random, is_signed=number > 0)[: len(network.inputs) - len(state)]
        x = [converted(array, dtype) for array, dtype in zip(x, function.input_types, strict=False)]
        arguments, row = x, {}
        if preprocessing:
            row = reference.plausible_row(preprocessing, x, random)
            groups = filter(None, (preprocessing.numbers, preprocessing.texts))
            arguments = [np.concatenate([row[source] for source in sources]) for sources in groups]
            x = reference.network_inputs(preprocessing, row)
        arrays = weights | _by_parameter_name(network, [*x, *state])
        if isinstance(function, JacobianFunction):
            y, bad_indices, least_size = function.expected(arrays, row)
        else:
            results, least_size = interpret(function.results, arrays), 1.0
            y, bad_indices = results[: len(network.outputs)], results[len(network.outputs) :]
            if preprocessing and preprocessing.targets:
                y = [reference.unscaled_output(preprocessing, y[0].ravel()), *y[1:]]
        if np.any(bad_indices) or not all(np.isfinite(array).all() for array in (*x, *state)):
            y = [np.full_like(array, NO_ANSWER.get(array.dtype.name, np.nan)) for array in y]
        state = y[len(y) - len(state) :]
        cases.append((arguments, y, least_size))
    return cases


def _by_parameter_name(network: Network, x: list[Array]) -> dict[str, Array]:
    """Return one flat row for each input as the batch that the interpreter takes."""
    return {
        port.value.attrs["name"]: array.reshape(1, *port.value.shape[1:])
        for port, array in zip(network.inputs, x, strict=True)
    }


def _random_inputs(network: Network, random: np.random.Generator, *, is_signed: bool) -> list[Array]:
    """Draw one flat row for each input, with a valid index wherever an embedding reads one."""
    limits = np.concatenate(network.index_limits).astype(int)
    x = random.uniform(-2 if is_signed else 0.1, 2, len(limits)).astype(np.float32)
    x[limits > 0] = random.integers(limits[limits > 0])
    return np.split(x, np.cumsum([port.value.size for port in network.inputs])[:-1])
