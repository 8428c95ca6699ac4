"""The C functions that a caller sees.

Each checks its inputs, runs a compiled plan, and checks its outputs.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from adamas.compiler.plan import Arena, Computation
from adamas.compiler.planner import make_plan
from adamas.errors import AdamasError
from adamas.formats.c import pipeline
from adamas.formats.c.literals import C_TYPES, FLOATS, NUMPY_TYPES, number as literal
from adamas.formats.c.lowering import Tables, lower
from adamas.formats.lengths import with_shapes
from adamas.formats.native.model_file import Contents
from adamas.formats.pipeline import exported_pipeline
from adamas.formats.pipeline.operations import ExportedPipeline
from adamas.graph.casts import NO_ANSWER, declared_types
from adamas.graph.recurrence.cells import GATES
from adamas.graph.value import UNKNOWN, Value, describe
from adamas.graph.walk import topological
from adamas.kernels.plain.frame import PlainTarget
from adamas.kernels.plain.source import FLOAT_BYTES, SourceFile, indented, words
from adamas.nn.network import Network, Port
from adamas.nn.one_step import one_step

TEXT = "char *const"
"""The C type of an argument that holds texts."""
Run = Callable[[Sequence[str], Mapping[str, str]], list[str]]
"""Returns the statements that run a plan, given the addresses of its results and of any further inputs."""
_HELPERS = {
    "all_finite": """static bool all_finite_KIND(const KIND *x, i32 count) {
    int bad = 0;
    for (i32 n = 0; n < count; n++) bad |= !(x[n] - x[n] <= 0);
    return !bad;
}
""",
    "spoil": """static void spoil_KIND(KIND *y, i32 count, KIND blank) {
    for (i32 n = 0; n < count; n++) y[n] = blank;
}
""",
}


def helper_definitions(code: Iterable[str]) -> list[str]:
    """Return the helpers that this code calls. An unused one would draw a compiler's warning."""
    called = words("".join(code))
    return [
        template.replace("KIND", c_type)
        for name, template in _HELPERS.items()
        for c_type in NUMPY_TYPES
        if f"{name}_{c_type}" in called
    ]


@dataclass(frozen=True)
class Argument:
    """An array that an exported function takes."""

    name: str
    c_type: str
    size: int
    macro: str
    """The name of the macro that gives its size."""
    description: str = ""
    blank: float = math.nan
    """What fills it when a call fails."""

    @property
    def declaration(self) -> str:
        return f"{self.c_type} {self.name}[{self.macro}]"


@dataclass(frozen=True)
class ExportedFunction:
    """One function of the exported file, with the network and the pipeline that it runs."""

    prefix: str
    verb: str
    """"predict", "jacobian", or "step", whose network's last input and last output are the state."""
    network: Network
    preprocessing: ExportedPipeline | None = None

    @property
    def name(self) -> str:
        return f"{self.prefix}_{self.verb}"

    @cached_property
    def results(self) -> list[Value]:
        output_types = ["float32" if self._has_targets else port.value.dtype for port in self.network.outputs]
        return lower(self.network, self.input_types, output_types)

    @property
    def _has_targets(self) -> bool:
        """Whether the pipeline restores the output to its targets' units, in float64."""
        return bool(self.preprocessing and self.preprocessing.targets)

    @cached_property
    def input_types(self) -> list[str]:
        """The type of each input of the network. An embedding's indices are floats, which hold them all."""
        network = self.network
        dtypes = declared_types(
            (port.value for port in network.inputs), (port.value for port in network.outputs)
        )
        return [
            "float32" if self.preprocessing or limits.all() else dtype
            for dtype, limits in zip(dtypes, network.index_limits, strict=True)
        ]

    @cached_property
    def inputs(self) -> list[Argument]:
        if self.preprocessing:
            size = pipeline.raw_size(self.preprocessing)
            numbers = self._argument("input", "double", size, "the columns, as they are in the table")
            size = len(self.preprocessing.texts)
            texts = self._argument("texts", TEXT, size, "the columns of text in UTF-8, or NULL if missing")
            return [arg for arg in (numbers, texts) if arg.size]
        return self._arguments("input", [C_TYPES[dtype] for dtype in self.input_types], self.network.inputs)

    @cached_property
    def outputs(self) -> list[Argument]:
        ports = self.network.outputs
        c_types = ["double" if self._has_targets else C_TYPES[port.value.dtype] for port in ports]
        return self._arguments("output", c_types, ports)

    @cached_property
    def state(self) -> list[Argument]:
        """The state argument of a step function, or an empty list."""
        if self.verb != "step":
            return []
        size = self.network.inputs[-1].value.size
        description = "zeros begin a sequence; each call moves it on"
        return [Argument("state", "float", size, self.macro("STATE_SIZE"), description)]

    @property
    def signature(self) -> str:
        declared = [f"const {arg.declaration}" for arg in self.inputs]
        declared += [arg.declaration for arg in (*self.outputs, *self.state)]
        return f"int {self.name}({', '.join(declared)}, float work[{self.macro('WORK_SIZE')}])"

    def macro(self, name: str) -> str:
        return f"{self.prefix.upper()}_{name}"

    def _argument(self, name: str, c_type: str, size: int, description: str) -> Argument:
        macro = f"STEP_{name.upper()}_SIZE" if self.state else f"{name.upper()}_SIZE"
        return Argument(name, c_type, size, self.macro(macro), description)

    def _arguments(self, stem: str, c_types: list[str], ports: tuple[Port, ...]) -> list[Argument]:
        """Return an argument for each of the network's inputs or outputs, except the state."""
        if self.state:
            ports = ports[:-1]
        arguments = []
        for number, port in enumerate(ports):
            name = stem if len(ports) == 1 else f"{stem}_{number}"
            description = f"{port.name}, of shape {describe(port.value.shape[1:])}"
            argument = self._argument(name, c_types[number], port.value.size, description)
            arguments.append(replace(argument, blank=NO_ANSWER[port.value.dtype]))
        return arguments

    def definition(self, unit: SourceFile, tables: Tables) -> tuple[str, int]:
        """Return the function's C code, and the number of floats of workspace that it needs."""
        network = self.network
        results = tables.folded(self.results)
        writes = {f"result {number}": value for number, value in enumerate(results)}
        plan = make_plan(Computation(writes, batch=1), PlainTarget())
        work_size = plan.arena_bytes[Arena.SHARED] // FLOAT_BYTES

        def allocate(size: int) -> str:
            nonlocal work_size
            work_size += size
            return f"work + {work_size - size}"

        if self.preprocessing:
            sources = [allocate(port.value.size) for port in network.inputs[: len(self.preprocessing.inputs)]]
            raw_pointers = [arg.name for arg in self.inputs]
            prepare = "prepare_step" if self.state else "prepare_predict"
            has_bad_input = f"!{prepare}({', '.join([*raw_pointers, *sources])})"
            if self.state:
                sources.append("state")
                has_bad_input += f" || {_any_not_finite(self.state)}"
        else:
            sources = [arg.name for arg in (*self.inputs, *self.state)]
            has_bad_input = _any_not_finite([*self.inputs, *self.state])

        def run(targets: Sequence[str], others: Mapping[str, str]) -> list[str]:
            checks_indices = len(writes) > len(targets)
            arrays = {name: name for name in tables.names.values()} | dict(others)
            arrays |= zip(writes, [*targets, *["&bad_indices"] * checks_indices], strict=True)
            arrays |= zip((port.value.attrs["name"] for port in network.inputs), sources, strict=True)
            if not checks_indices:
                return unit.statements(plan, arrays)
            failure = self._fail_if("bad_indices > 0", "BAD_INDEX", self.outputs)
            return ["float bad_indices;", *unit.statements(plan, arrays), *failure]

        lines = [f"{self.signature} {{", "(void)work;"]
        lines += self._fail_if(has_bad_input, "BAD_INPUT", [*self.outputs, *self.state])
        lines += self._body(run, allocate)
        has_bad_output = _any_not_finite([*self.outputs, *self.state])
        lines += [f"return {has_bad_output} ? {self.macro('BAD_OUTPUT')} : 0;", "}"]
        return indented(lines), work_size

    def _body(self, run: Run, allocate: Callable[[int], str]) -> list[str]:
        """Return the statements that fill the outputs. `allocate` spells the address of new workspace."""
        targets = [allocate(arg.size) if arg.c_type == "double" else arg.name for arg in self.outputs]
        # The new state goes to the workspace until the indices are known to have been valid.
        targets += [allocate(arg.size) for arg in self.state]
        lines = run(targets, {})
        for arg in self.state:
            lines.append(f"memcpy(state, {targets[len(self.outputs)]}, sizeof(float) * {arg.macro});")
        if self.preprocessing and self.preprocessing.targets:
            lines.append(f"restore_{self.verb}({targets[0]}, output);")
        return lines

    def _fail_if(self, condition: str, code: str, to_blank: list[Argument]) -> list[str]:
        """Return the statements that fill these arguments with their blanks, and return the error `code`."""
        fills = [
            f"spoil_{arg.c_type}({arg.name}, {arg.macro}, ({arg.c_type}){literal(arg.blank, arg.c_type)});"
            for arg in to_blank
        ]
        return [f"if ({condition}) {{", *fills, f"return {self.macro(code)};", "}"]


def _any_not_finite(arguments: list[Argument]) -> str:
    floats = (arg for arg in arguments if arg.c_type in FLOATS)
    return " || ".join(f"!all_finite_{arg.c_type}({arg.name}, {arg.macro})" for arg in floats) or "0"


def exported_functions(
    prefix: str, contents: Contents, with_pipeline: bool
) -> tuple[list[ExportedFunction], str]:
    """Return the functions to export, and a note for the header if one that a user may expect is absent."""
    network = contents.network
    has_pipeline = with_pipeline and contents.preprocessing.record is not None
    step_functions = []
    why_no_step = ""
    try:
        step_network = one_step(network)
        preprocessing = None
        if has_pipeline:
            preprocessing = exported_pipeline(
                contents.preprocessing, network, can_fold=True, step=step_network
            )
        step_functions.append(ExportedFunction(prefix, "step", step_network, preprocessing))
    except AdamasError as error:
        reason = str(error).removesuffix(" Use predict.").removesuffix(" Give predict the whole sequence.")
        why_no_step = reason[0].upper() + reason[1:]
    is_recurrent = any(v.op in GATES or v.attrs.get("is_causal") for v in topological(network.values))
    note = f"There is no step function. {why_no_step}" if why_no_step and is_recurrent else ""

    if has_pipeline:
        try:
            preprocessing = exported_pipeline(contents.preprocessing, network, can_fold=True)
        except AdamasError:
            if not step_functions:
                raise
            note = "There is no predict function, since the pipeline's Window or Pad is not exported."
            return step_functions, note
        sized = with_shapes(network, tuple(preprocessing.shapes.values()))
        return [ExportedFunction(prefix, "predict", sized, preprocessing), *step_functions], note
    unsized = [port for port in network.inputs if UNKNOWN in port.value.shape]
    if not unsized:
        return [ExportedFunction(prefix, "predict", network), *step_functions], note
    if not step_functions:
        shapes = " and ".join(f"{port.name!r} has shape {describe(port.value.shape)}" for port in unsized)
        raise AdamasError(
            f"the input {shapes}, and C takes a length of None only as the time of a step function. "
            f"{why_no_step} Give export a length, as in length=100 (--length 100)."
        )
    return step_functions, ""
