"""The functions that a caller sees: each checks its inputs, runs a plan, and checks what came out."""

from dataclasses import dataclass
from functools import cached_property

from adamas.compiler.plan import Arena, Computation
from adamas.compiler.planner import make_plan
from adamas.errors import AdamasError
from adamas.formats.c import pipeline
from adamas.formats.c.folding import Tables, lookups, results_of
from adamas.formats.lengths import with_shapes
from adamas.formats.native.model_file import Contents
from adamas.formats.pipeline.operations import ExportedPipeline, preprocessing_of
from adamas.graph.recurrent import GATES
from adamas.graph.value import UNKNOWN, Value, describe
from adamas.graph.walk import topological
from adamas.kernels.plain.frame import PlainTarget
from adamas.kernels.plain.source import FLOAT_BYTES, Unit, indented
from adamas.nn.network import Network, Port
from adamas.nn.one_step import one_step

TEXT = "char *const"
"""The kind of an argument that holds texts."""
HELPERS = {
    "all_finite": """static bool all_finite_KIND(const KIND *x, i32 count) {
    int bad = 0;
    for (i32 n = 0; n < count; n++) bad |= !(x[n] - x[n] <= 0);
    return !bad;
}
""",
    "spoil": """static void spoil_KIND(KIND *y, i32 count) {
    for (i32 n = 0; n < count; n++) y[n] = (KIND)NAN;
}
""",
}


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    size: int
    macro: str
    """It gives the size."""
    about: str = ""


@dataclass(frozen=True)
class Function:
    prefix: str
    verb: str
    """`predict`, or `step`, whose network's last input and output are the state."""
    network: Network
    preprocessing: ExportedPipeline | None = None

    @property
    def name(self) -> str:
        return f"{self.prefix}_{self.verb}"

    @cached_property
    def results(self) -> list[Value]:
        return results_of(self.network)

    @cached_property
    def inputs(self) -> list[Argument]:
        if self.preprocessing:
            size, about = pipeline.raw_size(self.preprocessing), "the columns, as they are in the table"
            numbers = Argument("input", "double", size, self._size_macro("input"), about)
            size, about = len(self.preprocessing.texts), "the columns of text in UTF-8, or NULL if missing"
            texts = Argument("texts", TEXT, size, self._size_macro("texts"), about)
            return [each for each in (numbers, texts) if each.size]
        return self._arguments("input", "float", self.network.inputs)

    @cached_property
    def outputs(self) -> list[Argument]:
        kind = "double" if self.preprocessing and self.preprocessing.targets else "float"
        return self._arguments("output", kind, self.network.outputs)

    @cached_property
    def state(self) -> list[Argument]:
        """One or none."""
        size, about = self.network.inputs[-1].value.size, "zeros begin a sequence; each call moves it on"
        return [Argument("state", "float", size, self.macro("STATE_SIZE"), about)] * (self.verb == "step")

    @property
    def signature(self) -> str:
        declared = [f"const {each.kind} {each.name}[{each.macro}]" for each in self.inputs]
        declared += [f"{each.kind} {each.name}[{each.macro}]" for each in (*self.outputs, *self.state)]
        return f"int {self.name}({', '.join(declared)}, float work[{self.macro('WORK_SIZE')}])"

    def macro(self, name: str) -> str:
        return f"{self.prefix.upper()}_{name}"

    def _size_macro(self, argument: str) -> str:
        return self.macro(f"{'STEP_' * len(self.state)}{argument.upper()}_SIZE")

    def _arguments(self, word: str, kind: str, ports: tuple[Port, ...]) -> list[Argument]:
        ports, found = ports[: len(ports) - len(self.state)], []
        for number, port in enumerate(ports):
            name = word if len(ports) == 1 else f"{word}_{number}"
            about = f"{port.name}, of shape {describe(port.value.shape[1:])}"
            found.append(Argument(name, kind, port.value.size, self._size_macro(name), about))
        return found

    def definition(self, unit: Unit, tables: Tables) -> tuple[str, int]:
        """With the floats of workspace that it needs."""
        network, results = self.network, tables.folded(self.results)
        writes = {f"result {number}": value for number, value in enumerate(results)}
        plan = make_plan(Computation(writes, batch=1), PlainTarget())
        used = plan.arena_bytes[Arena.SHARED] // FLOAT_BYTES

        def room(size: int) -> str:
            nonlocal used
            used += size
            return f"work + {used - size}"

        if self.preprocessing:
            sources = [room(port.value.size) for port in network.inputs[: len(self.preprocessing.inputs)]]
            is_bad = f"!prepare_{self.verb}({', '.join([*(each.name for each in self.inputs), *sources])})"
            if self.state:
                sources.append("state")
                is_bad += f" || {_any_not_finite(self.state)}"
        else:
            sources = [each.name for each in (*self.inputs, *self.state)]
            is_bad = _any_not_finite([*self.inputs, *self.state])
        ends = [each.name if each.kind == "float" else room(each.size) for each in self.outputs]
        # A state is kept aside until the indices are known to have been good.
        ends += [room(each.size) for each in self.state] + ["&bad_indices"] * bool(lookups(network))
        arrays = {name: name for name in tables.names.values()} | dict(zip(writes, ends, strict=True))
        arrays |= {p.value.attrs["name"]: at for p, at in zip(network.inputs, sources, strict=True)}

        lines = [f"{self.signature} {{", "(void)work;"]
        lines += self._failing(is_bad, "BAD_INPUT", [*self.outputs, *self.state])
        if lookups(network):
            lines += ["float bad_indices;", *unit.statements(plan, arrays)]
            lines += self._failing("bad_indices > 0", "BAD_INDEX", self.outputs)
        else:
            lines += unit.statements(plan, arrays)
        for each in self.state:
            lines.append(f"memcpy(state, {ends[len(self.outputs)]}, sizeof(float) * {each.macro});")
        if self.preprocessing and self.preprocessing.targets:
            lines.append(f"restore_{self.verb}({ends[0]}, output);")
        is_lost = _any_not_finite([*self.outputs, *self.state])
        return indented([*lines, f"return {is_lost} ? {self.macro('BAD_OUTPUT')} : 0;", "}"]), used

    def _failing(self, condition: str, code: str, spoiled: list[Argument]) -> list[str]:
        spoiling = [f"spoil_{each.kind}({each.name}, {each.macro});" for each in spoiled]
        return [f"if ({condition}) {{", *spoiling, f"return {self.macro(code)};", "}"]


def _any_not_finite(arguments: list[Argument]) -> str:
    return " || ".join(f"!all_finite_{each.kind}({each.name}, {each.macro})" for each in arguments)


def functions_of(prefix: str, contents: Contents, preprocessing: bool) -> tuple[list[Function], str]:
    """The functions to export, and a note for the header if one that a user might expect is absent."""
    network, has_pipeline = contents.network, preprocessing and contents.preprocessing.record is not None
    try:
        stepped = one_step(network)
        described = preprocessing_of(contents, can_fold=True, step=stepped) if has_pipeline else None
        step, reason = [Function(prefix, "step", stepped, described)], ""
    except AdamasError as error:
        reason = str(error).removesuffix(" Use predict.").removesuffix(" Give predict the whole sequence.")
        step, reason = [], f"{reason[0].upper()}{reason[1:]}"
    is_recurrent = any(value.op in GATES for value in topological(network.values))
    note = f"There is no step function. {reason}" if reason and is_recurrent else ""
    if has_pipeline:
        try:
            described = preprocessing_of(contents, can_fold=True)
        except AdamasError:
            if not step:
                raise
            return step, "There is no predict function, since the pipeline's Window or Pad is not exported."
        sized = with_shapes(network, tuple(described.shapes.values()))
        return [Function(prefix, "predict", sized, described), *step], note
    if not (open_ports := [port for port in network.inputs if UNKNOWN in port.value.shape]):
        return [Function(prefix, "predict", network), *step], note
    if not step:
        named = " and ".join(f"{port.name!r} has shape {describe(port.value.shape)}" for port in open_ports)
        raise AdamasError(
            f"the input {named}, and C takes a length of None only as the time of a step function. "
            f"{reason} Give export a length, as in length=100 (--length 100)."
        )
    return step, ""
