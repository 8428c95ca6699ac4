"""Building an exported model in the working folder, and calling it as its header says."""

import re
import subprocess
from pathlib import Path

import numpy as np

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZED = (*STRICT, "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


def run(*command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:3000]
    return done.stdout


def _packed(rows, kind):
    """Texts travel as UTF-8, with the byte 1 for a null pointer."""
    if kind == "S64":
        rows = [[b"\1" if text is None else text.encode() for text in row] for row in rows]
    return np.asarray(rows, kind)


def _code(c_type):
    """Return NumPy's name for a type such as float or int32_t."""
    return c_type.removesuffix("_t") if c_type.endswith("_t") else c_type[0]


class Program:
    """An executable built around the exported `m.c`. Its self-test runs first, and must pass."""

    def __init__(self, flags=STRICT, verb="predict", compiler="cc"):
        header = Path("m.h").read_text()
        sizes = dict(re.findall(r"#define (\w+) (\d+)\n", header))
        signature = re.search(rf"int m_{verb}\((.*)\);", header)[1]
        signature = signature.replace("char *const", "text")
        arguments = re.findall(r"(const )?(\w+) (\w+)\[(\w+)\]", signature)
        self._inputs = [
            "S64" if kind == "text" else _code(kind) for is_read, kind, _, _ in arguments if is_read
        ]
        written = [
            (name, _code(kind), int(sizes[size])) for read, kind, name, size in arguments[:-1] if not read
        ]
        self._record = np.dtype([("code", "i"), *((name, kind, (size,)) for name, kind, size in written)])
        reads = " && ".join(f"fread({n}, sizeof {n}, 1, stdin)" for read, _, n, _ in arguments if read)
        passed = ", ".join("pointers" if kind == "text" else name for _, kind, name, _ in arguments)
        pointers = [
            f"*texts[{n}] == 1 ? NULL : texts[{n}]"
            for n in range(int(sizes.get(f"M_{'STEP_' * (verb == 'step')}TEXTS_SIZE", 0)))
        ]
        Path("main.c").write_text(f"""#include <stdio.h>
#include <string.h>
#include "m.h"
typedef char text[64];
{"".join(f"static {kind} {name}[{size}];" for _, kind, name, size in arguments)}
int main(void) {{
    if (m_self_test(work)) {{ fputs("The self-test failed.", stderr); return 1; }}
    while ({reads}) {{
        memset(work, 0xFF, sizeof work);
        {f"const char *pointers[] = {{{', '.join(pointers)}}};" if pointers else ""}
        int code = m_{verb}({passed});
        fwrite(&code, sizeof code, 1, stdout);
        {"".join(f"fwrite({name}, sizeof {name}, 1, stdout);" for name, _, _ in written)}
    }}
    return 0;
}}
""")
        run(compiler, *flags, "-DM_SELF_TEST", "m.c", "main.c", "-lm", "-o", "program")

    def __call__(self, *x):
        """Return a record for each row, with the code and each array that was written."""
        rows = zip(*map(_packed, x, self._inputs), strict=True)
        given = b"".join(part.tobytes() for row in rows for part in row)
        return np.frombuffer(run("./program", given=given), self._record)


def difference(found, expected):
    """Assert that all calls succeeded, and return the largest error in any output."""
    assert not found["code"].any()
    expected = expected if isinstance(expected, list) else [expected]
    names = [name for name in found.dtype.names if name.startswith("output")]
    return max(np.abs(found[n] - y.reshape(len(y), -1)).max() for n, y in zip(names, expected, strict=True))


def stirred(model):
    """Zero biases and unit scales would hide mistakes."""
    random = np.random.default_rng(0)
    model.set_weights([w + random.uniform(0, 0.1, w.shape) * (np.ptp(w) == 0) for w in model.get_weights()])
    return model
