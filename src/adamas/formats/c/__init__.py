"""A model as a C99 source file and its header."""

import re
import zlib
from pathlib import Path

from adamas._version import __version__
from adamas.formats.c import pipeline, saving, self_test
from adamas.formats.c.folding import MOST_CONSTANTS, Tables, check_limit
from adamas.formats.c.functions import HELPERS, Function, functions_of
from adamas.formats.c.header import header
from adamas.formats.c.saving import check_destination
from adamas.formats.c.spelling import initialised, prefix_of, quoted, table
from adamas.formats.c.vectors import CASES
from adamas.formats.foreign import output_labels
from adamas.formats.native.model_file import Contents
from adamas.formats.pipeline.operations import ExportedPipeline
from adamas.kernels.plain.source import C99, Unit, words

__all__ = ["check_destination", "write"]


def write(path: Path, contents: Contents, preprocessing: bool) -> list[Path]:
    header_path, prefix, network = saving.header_for(path), prefix_of(path.stem), contents.network
    check_limit(network.parameter_count, MOST_CONSTANTS, "parameters")
    functions, note = functions_of(prefix, contents, preprocessing)
    described = {function.verb: function.preprocessing for function in functions if function.preprocessing}
    tables, unit = Tables(contents), Unit()
    _check_size(functions, tables)

    definitions, needs = zip(*(function.definition(unit, tables) for function in functions), strict=True)
    labels, negative = ([str(label) for label in own] for own in output_labels(contents))
    names = _names(labels, functions[0].preprocessing)
    header_text = header(functions, max(*needs, 1), names, bool(negative), note)
    # A header of another export would give the caller the wrong sizes.
    stamp, own = functions[0].macro("HEADER_SUM"), f"{zlib.crc32(header_text.encode()):#x}UL"
    header_text = header_text.replace("\n\n", f"\n#define {stamp} {own}\n\n", 1)
    weights = {w.value.attrs["name"]: a for w, a in zip(network.weights, contents.weights, strict=True)}
    arrays, called = tables.arrays(), words("".join(definitions))
    parts = [
        f"{saving.SOURCE_MARK} {__version__}. Its header tells how to call it. */",
        # C has no way to spell just any name in an #include.
        f'#include "{header_path.name}"' if re.fullmatch(r"[\w .+-]+", path.name, re.ASCII) else header_text,
        f'#if {stamp} != {own}\n#error "The header is of another export."\n#endif\n',
        C99.prelude,
        *(initialised(f"const char *const {prefix}_{n}s", [*map(quoted, names[n])], 1) for n in names),
        *(f"const char *const {prefix}_negative_label = {quoted(label)};\n" for label in negative),
        *(table(name, array) for name, array in arrays.items()),
        unit.definitions(),
        *([pipeline.definitions(described)] if described else []),
        *(
            text.replace("KIND", kind)
            for name, text in HELPERS.items()
            for kind in ("float", "double")
            if f"{name}_{kind}" in called
        ),
        *definitions,
        f"#ifdef {functions[0].macro('SELF_TEST')}",
        self_test.definition(functions, weights, arrays),
        "#endif\n",
    ]
    saving.write_pair(path, "\n".join(parts), header_path, header_text)
    return [path, header_path]


def _check_size(functions: list[Function], tables: Tables) -> None:
    for function in functions:
        tables.folded(function.results)
    rows = sum(each.size for f in functions for each in (*f.inputs, *f.outputs, *f.state))
    check_limit(tables.size + CASES * rows, MOST_CONSTANTS, "numbers in its weights and test vectors")


def _names(labels: list[str], described: ExportedPipeline | None) -> dict[str, list[str]]:
    names = {"label": labels}
    if described:
        names["column"] = [source.name for source in described.numbers]
        names["text_column"] = [source.name for source in described.texts]
    return {word: own for word, own in names.items() if own}
