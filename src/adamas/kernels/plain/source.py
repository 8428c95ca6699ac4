"""Rendering plans as C99: a static function for each kernel, and statements that call those in order."""

import re
from collections.abc import Iterable, Mapping

from adamas.compiler.plan import Arena, Buffer, Kernel, Launch, Plan, Stage, TimeLoop
from adamas.kernels import c
from adamas.kernels.plain.families import generate

FLOAT_BYTES = 4
C99 = c.Dialect(
    prelude="""#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if FLT_RADIX != 2 || FLT_MANT_DIG != 24 || FLT_MAX_EXP != 128
#error "This model needs float to be IEEE 754 single precision."
#endif
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) \\
    || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Build this file without fast math, which breaks its exponentials and its checks for NaN."
#endif
#if FLT_EVAL_METHOD == 2 && defined(__GNUC__) && !defined(__STRICT_ANSI__)
#error "On an x87, build this file with -std=c99, so that each float is rounded."
#endif

#ifdef __cplusplus
#define RESTRICT
#else
#define RESTRICT restrict
#endif
/* Where the chip has no such instruction, fmaf is a long routine. */
#ifdef FP_FAST_FMAF
#define multiply_addf(a, b, c) fmaf(a, b, c)
#else
#define multiply_addf(a, b, c) ((a) * (b) + (c))
#endif

typedef unsigned char u8;
typedef int32_t i32;
typedef uint32_t u32;
typedef int_least64_t i64;
typedef uint_least64_t u64;
""",
    kernel="static void",
    in_global="",
    restrict="RESTRICT",
    in_local="",
    local_array="{type} {name}[{size}];",
    group="",
    thread="",
    barrier="",
    float_suffix="f",
    long_loop="",
    has_pragmas=False,
    fma="multiply_add",
    copied_types=("int32", "int64"),  # The workspace is floats, whose memory C lets only characters share.
)
_REINTERPRETING = {"as_float": ("i32", "float"), "as_int": ("float", "i32"), "as_uint": ("float", "u32")}
_COPYING = {
    "load": """static KIND load_KIND(const void *from, size_t at) {
    KIND x;
    memcpy(&x, (const char *)from + at * sizeof x, sizeof x);
    return x;
}
""",
    "store": """static void store_KIND(void *to, size_t at, KIND x) {
    memcpy((char *)to + at * sizeof x, &x, sizeof x);
}
""",
}
_EIGHT_BITS = """#if CHAR_BIT != 8
#error "This model keeps conditions and integers in bytes of 8 bits."
#endif
"""
_DECLARATION = re.compile(r"const \w+ (\w+) = ")


def words(text: str) -> set[str]:
    """Return the identifiers and numbers in a text."""
    return set(re.findall(r"\w+", text))


def indented(lines: Iterable[str]) -> str:
    depth, result = 0, []
    for line in lines:
        depth -= line.startswith("}")
        result.append("    " * depth + line + "\n")
        depth += line.endswith("{")
    return "".join(result)


def _without_unused(lines: list[str]) -> list[str]:
    """Drop the declarations that nothing uses, of which compilers would warn."""
    kept: list[str] = []
    used: set[str] = set()
    for line in reversed(lines):
        if not (declared := _DECLARATION.match(line)) or declared[1] in used:
            kept.append(line)
            used |= words(line)
    return kept[::-1]


def _pointed_type(dtype: str) -> str:
    return "void" if dtype in C99.copied_types else c.stored_type(dtype)


class SourceFile:
    """The kernels of a source file, which its plans share."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._calls: dict[bytes, str] = {}
        self._has_bytes = False

    def definitions(self) -> str:
        """Return the kernels' functions, which must follow the prelude."""
        text = "\n".join(self._texts)
        used = words(text)
        helpers = [
            f"static {to} {name}({of} from) {{ {to} to; memcpy(&to, &from, sizeof to); return to; }}\n"
            for name, (of, to) in _REINTERPRETING.items()
            if name in used
        ]
        helpers += [
            template.replace("KIND", kind)
            for verb, template in _COPYING.items()
            for kind in map(c.stored_type, C99.copied_types)
            if f"{verb}_{kind}" in used
        ]
        return "".join([_EIGHT_BITS if self._has_bytes else "", *helpers, "\n", text])

    def statements(self, plan: Plan, arrays: Mapping[str, str]) -> list[str]:
        """Return the calls that run `plan`. `arrays` spells each array's address, and the arena is `work`."""
        return self._stages(plan.setup + plan.step, arrays, "0")

    def _stages(self, stages: tuple[Stage, ...], arrays: Mapping[str, str], time: str) -> list[str]:
        lines = []
        for item in (item for stage in stages for item in stage):
            if isinstance(item, TimeLoop):
                times = item.times
                lines += self._stages(item.before, arrays, time)
                lines.append(f"for (i32 now = {times.start}; now != {times.stop}; now += {times.step}) {{")
                lines += [*self._stages(item.stages, arrays, "now"), "}"]
            else:
                assert isinstance(item, Launch)
                pairs = zip(item.buffers, item.kernel.slots, strict=True)
                addresses = [self._address(buffer, slot.dtype, arrays) for buffer, slot in pairs]
                lines.append(self._call(item.kernel, item.name).format(time, *addresses))
        return lines

    def _address(self, buffer: Buffer, dtype: str, arrays: Mapping[str, str]) -> str:
        if not isinstance(buffer.home, Arena):
            return arrays[buffer.home]
        address = f"work + {buffer.offset // FLOAT_BYTES}"
        if dtype == "float32":
            return address
        self._has_bytes = True
        return f"(u8 *)({address})"

    def _call(self, kernel: Kernel, title: str) -> str:
        """Define the kernel if it is new, and return its call as a format of the time and the addresses."""
        if kernel.fingerprint not in self._calls:
            f, name = generate(kernel), f"kernel_{len(self._texts)}"
            body = [
                C99.local_array.format(type=c.stored_type(b.dtype), name=b.name, size=n) for b, n in f.locals
            ]
            body += _without_unused(c.statements(f, C99))
            used, written = words(" ".join(body)), {f.fused.buffers[slot] for slot, _ in kernel.stores}
            types = {f.scalars[0]: "i32"} | {
                b.name: f"{'const ' * (b not in written)}{_pointed_type(b.dtype)} *{C99.restrict}"
                for b in f.buffers
            }
            declared = {
                n: f"{c_type} {argument}"
                for n, (argument, c_type) in enumerate(types.items())
                if argument in used
            }
            head = f"{C99.kernel} {name}({', '.join(declared.values())}) {{"
            self._texts.append(indented([f"/* {title} */", head, *body, "}"]))
            self._calls[kernel.fingerprint] = f"{name}({', '.join(f'{{{n}}}' for n in declared)});"
        return self._calls[kernel.fingerprint]
