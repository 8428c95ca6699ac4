"""Exporting a model as a C99 source file and its header.

`functions` defines the C functions that a caller sees, `predict` and `step`, and `jacobian` adds a third.
Their networks go through `lowering` and then the compiler, with the plain C kernels. `pipeline` and `texts`
add the model's preprocessing. `header` declares and documents it all, `self_test` checks the result on the
user's machine, and `saving` writes the two files.
"""

import re
import zlib
from pathlib import Path

from adamas._version import __version__
from adamas.formats.c import pipeline, saving, self_test
from adamas.formats.c.functions import ExportedFunction, exported_functions, helper_definitions
from adamas.formats.c.header import header
from adamas.formats.c.jacobian import JacobianFunction
from adamas.formats.c.literals import C_TYPES, initialised, prefix_of, quoted, table
from adamas.formats.c.lowering import MAX_CONSTANTS, Tables, check_limit
from adamas.formats.c.saving import check_destination
from adamas.formats.c.self_test import CASES
from adamas.formats.native.model_file import Contents
from adamas.formats.pipeline.operations import ExportedPipeline
from adamas.kernels.plain.source import C99, SourceFile

__all__ = ["check_destination", "write"]


def write(path: Path, contents: Contents, with_pipeline: bool, with_jacobian: bool = False) -> list[Path]:
    """Write the source and the header, and return their paths."""
    header_path = saving.header_for(path)
    check_limit(contents.network.parameter_count, MAX_CONSTANTS, "parameters")
    usual, note = exported_functions(prefix_of(path.stem), contents, with_pipeline)
    jacobian = JacobianFunction.beside(usual[0], note) if with_jacobian else None
    raw_jacobian = jacobian if jacobian and jacobian.preprocessing else None
    functions = [*usual, jacobian] if jacobian else usual
    tables = Tables(contents)
    _check_size(functions, tables)

    unit = SourceFile()
    definitions, work_sizes = zip(*(function.definition(unit, tables) for function in functions), strict=True)
    labels, negative_labels = (list(map(str, names)) for names in contents.output_labels())
    names = _name_lists(labels, functions[0].preprocessing)
    if raw_jacobian:
        names["jacobian_column"] = raw_jacobian.column_names
    header_text = header(functions, max(*work_sizes, 1), names, bool(negative_labels), note)
    # The source checks this sum, since the header of another export would give the caller the wrong sizes.
    sum_macro = functions[0].macro("HEADER_SUM")
    header_sum = f"{zlib.crc32(header_text.encode()):#x}UL"
    header_text = header_text.replace("\n\n", f"\n#define {sum_macro} {header_sum}\n\n", 1)
    # A name that an #include cannot spell gets a copy of the header instead.
    is_includable = re.fullmatch(r"[\w .+-]+", path.name, re.ASCII)

    prefix = functions[0].prefix
    arrays = tables.arrays()
    pipelines = {function.verb: function.preprocessing for function in usual if function.preprocessing}
    parts = [
        f"{saving.SOURCE_MARK} {__version__}. Its header tells how to call it. */",
        f'#include "{header_path.name}"' if is_includable else header_text,
        f'#if {sum_macro} != {header_sum}\n#error "The header is of another export."\n#endif\n',
        C99.prelude,
        *(initialised(f"const char *const {prefix}_{n}s", [*map(quoted, names[n])], 1) for n in names),
        *(f"const char *const {prefix}_negative_label = {quoted(label)};\n" for label in negative_labels),
        *(table(name, array, C_TYPES[array.dtype.name]) for name, array in arrays.items()),
        unit.definitions(),
        *([pipeline.definitions(pipelines)] if pipelines else []),
        *([raw_jacobian.chain_rule_definition()] if raw_jacobian else []),
        *helper_definitions(definitions),
        *definitions,
        f"#ifdef {functions[0].macro('SELF_TEST')}",
        self_test.definition(functions, contents, arrays),
        "#endif\n",
    ]
    saving.write_pair(path, "\n".join(parts), header_path, header_text)
    return [path, header_path]


def _check_size(functions: list[ExportedFunction], tables: Tables) -> None:
    for function in functions:
        tables.folded(function.results)
    rows = sum(arg.size for f in functions for arg in (*f.inputs, *f.outputs, *f.state))
    check_limit(tables.size + CASES * rows, MAX_CONSTANTS, "numbers in its weights and test vectors")


def _name_lists(labels: list[str], preprocessing: ExportedPipeline | None) -> dict[str, list[str]]:
    """Return the lists of names that the source exports, by the word for one entry.

    Empty ones are left out.
    """
    names = {"label": labels}
    if preprocessing:
        names["column"] = [source.name for source in preprocessing.numbers]
        names["text_column"] = [source.name for source in preprocessing.texts]
    return {word: entries for word, entries in names.items() if entries}
