"""Finding which values of a network run along time, and checking that it can take one step at a time."""

from collections import defaultdict
from typing import NoReturn

from adamas.errors import AdamasError
from adamas.graph import draws, primitives, views
from adamas.graph.composites import expand
from adamas.graph.recurrence.cells import GATES
from adamas.graph.value import ELEMENTWISE, ROWS, UNKNOWN, Shape, Value, constant, describe
from adamas.graph.walk import dependents, rewrite, topological
from adamas.nn.network import Network
from adamas.nn.one_step.attention import with_cache, with_query_masks_outside
from adamas.nn.one_step.positions import NotStepwiseError, TimeReader

_BROADCASTING = ELEMENTWISE | draws.OPS | {"broadcast", "broadcast_to", "dropout", "if_training"}
_ALONG_LAST_AXIS = frozenset({"softmax", "matmul", "batch_norm", "argsort"})

_SEES_LATER_KEYS = "is attention that sees later steps, as it lacks use_causal_mask=True or is_causal=True"
DIFFERS_BY_TIME = "changes a sequence's length, or treats each time differently"


def _simplify(value: Value) -> Value:
    """Replace noise by its inference value, and a convolution that reads no later step by a `causal` op."""
    if value.op == "uniform":
        return expand([value], training=False)[0]
    if value.op == "if_training":
        return primitives.broadcast(value.inputs[1], value.shape)
    if value.op == "reshape":
        return primitives.reshape(value.inputs[0], value.shape)
    if value.op in ("conv", "grouped_conv") and value.inputs[0].shape[1] == 1:
        line, kernel = value.inputs
        window = value.attrs["window"]
        if (window.before, window.after, window.strides) == ((0, window.span(1) - 1), (0, 0), (1, 1)):
            inputs = primitives.reshape(line, (ROWS, *line.shape[2:])), kernel
            causal = Value("causal", inputs, (ROWS, *value.shape[2:]), "float32", window=window)
            return primitives.reshape(causal, value.shape)
    return value


def history_length(value: Value) -> int:
    """Return how many earlier steps a `causal` op reads, or 0 for any other op."""
    return int(value.attrs["window"].before[1]) if value.op == "causal" else 0


def _scanned_inputs(value: Value) -> list[Value]:
    """Return the sequences that an op runs along, if it is one that only time can be meant for."""
    if value.op in GATES and "mask" in value.attrs["given"]:
        return [value.inputs[0], value.inputs[3 + value.attrs["given"].index("mask")]]
    return [value.inputs[0]] if value.op in (*GATES, "cached", "position") or history_length(value) else []


def _time_aligned_inputs(value: Value) -> list[Value]:
    """Return the inputs whose axis 1 is also `value`'s, such that no step of `value` reads a later one."""
    op, rank = value.op, len(value.shape)
    if op in GATES:
        return _scanned_inputs(value) if rank == 3 else []
    if op == "batched_matmul":  # Unless time is an axis of the stacks, it can only be the left one's lines.
        sources = [source for source in value.inputs[: 1 + (rank > 3)] if len(source.shape) == rank]
    elif op in _BROADCASTING or (op in _ALONG_LAST_AXIS and rank > 2):
        sources = [source for source in value.inputs if len(source.shape) == rank]
    elif op in ("causal", "cached", "position", "attention", "cumsum"):
        sources = [value.inputs[0]]
    elif op == "embedding" or (op == "take" and not value.attrs["axis"]):
        sources = [value.inputs[1]]
    else:
        axis = value.attrs.get("axis", value.attrs.get("start", 0))
        keeps_axis_1 = op in ("reshape", "reshape_to") or value.attrs.get("axes", ())[1:2] == (1,) or axis > 1
        sources = list(value.inputs) if keeps_axis_1 else []
    return [v for v in sources if rank > 1 and v.has_rows and v.shape[:2] == value.shape[:2]]


def is_last_slice(value: Value) -> bool:
    """Return whether `value` is `x[:, -1:]`."""
    if value.op != "slice" or value.attrs["axis"] != 1:
        return False
    return list(views.picked(value)[:2]) == [int(value.inputs[0].shape[1]) - 1]


def is_open_table(value: Value) -> bool:
    """Return whether a value has no rows, but a length that follows from a sequence's."""
    return UNKNOWN in value.shape and not value.has_rows


def _varies_by_query(attention: Value) -> bool:
    return any(term.shape[2] != 1 for term in attention.inputs[3:])


def _counts_steps(indices: Value) -> bool:
    """Return whether these indices count some of the steps so far, as a masked `PositionEmbedding`'s do."""
    if indices.op != "subtract" or indices.inputs[0].op != "cumsum" or indices.inputs[1] != constant(1):
        return False
    (terms,) = indices.inputs[0].inputs
    return terms.op == "cast" and terms.inputs[0].dtype == "bool"


class TimeAnalysis:
    """A network's outputs in ops that treat each step alone. Making one raises if there are no such ops."""

    def __init__(self, network: Network, capacity: int) -> None:
        self.original, self.reader = network, TimeReader(capacity)
        self.outputs = rewrite((port.value for port in network.outputs), self._simplified)
        self.order = topological(self.outputs, is_open_table)
        self.sequences = self._find_sequences()
        self._check()

    def _simplified(self, value: Value) -> Value:
        if value.op != "attention" or value.attrs["rate"]:
            return _simplify(value)
        if not value.attrs["is_causal"]:
            return with_query_masks_outside(value)
        try:
            if value.shape[1] == value.inputs[1].shape[1] and value.has_rows:
                return with_cache(value, self.reader)
        except NotStepwiseError:
            pass
        return value  # `_check` refuses it.

    def tables_of(self, value: Value) -> list[Value]:
        """Return the operands without rows from which an op on sequences reads by position."""
        if value not in self.sequences:
            return []
        if value.op == "take":
            return list(filter(is_open_table, value.inputs[:1]))
        sources = value.inputs[:1] if value.op == "broadcast_to" else value.inputs
        axis = 1 - value.ndim  # Time, counted from the end as broadcasting does.
        varying = (v for v in sources if not v.has_rows and v.ndim >= -axis and v.shape[axis] != 1)
        return list(varying) if value.op in _BROADCASTING else []

    def _find_sequences(self) -> set[Value]:
        """Return the values whose axis 1 is time: those that are aligned with a scanned input."""
        neighbours = defaultdict(list)
        for value in self.order:
            for source in _time_aligned_inputs(value):
                neighbours[value].append(source)
                neighbours[source].append(value)
        sequences = set()
        pending = [source for value in self.order for source in _scanned_inputs(value)]
        while pending:
            if (value := pending.pop()) not in sequences:
                sequences.add(value)
                pending += neighbours[value]
        return sequences

    def _check(self) -> None:
        """Raise unless each output of a step can be computed from that step's inputs and the state."""
        if any(port.value in self.sequences for port in self.original.inputs):
            self._check_inputs()  # An encoder's open length explains more than a refusal of its ops.
        summaries = []
        for value in self.order:
            if value.op in GATES and value.attrs["how"].backwards:
                self.refuse(value, "reads the sequence backwards")
            if is_open_table(value):
                continue
            if value.op == "attention" and value.attrs["is_causal"]:
                self.refuse(value, "has keys, a mask or a bias that do not follow its queries step by step")
            if value.op == "attention" and (value.inputs[1] in self.sequences or not self.sequences):
                self.refuse(value, _SEES_LATER_KEYS)
            allowed = _scanned_inputs(value) or _time_aligned_inputs(value)
            if not allowed and is_last_slice(value):
                allowed = [value.inputs[0]]
            sums_over_time = value.op == "batched_matmul" and value.ndim == 3
            if sums_over_time and value.inputs[1] in self.sequences:
                allowed = []
            if any(source in self.sequences and source not in allowed for source in value.inputs):
                self.refuse(value, "mixes the times of a sequence, and is not causal")
            if value not in self.sequences:
                if any(map(is_open_table, value.inputs)):
                    self.refuse(value, "depends on the length of the sequence")
                if any(source in self.sequences for source in value.inputs):
                    summaries.append(value)
            elif value.op != "parameter" and not self._is_time_invariant(value):
                self.refuse(value, DIFFERS_BY_TIME)
        self._check_inputs()
        after_summaries = dependents(self.order, summaries)
        for value in self.order:
            is_over_time = value in self.sequences or _scanned_inputs(value)
            if is_over_time and not after_summaries.isdisjoint(value.inputs):
                self.refuse(value, "starts from the end of a sequence")

    def _check_inputs(self) -> None:
        for port in self.original.inputs:
            if UNKNOWN in self.step_shape(port.value):
                raise AdamasError(
                    f"This model cannot take one step at a time: in the input {describe(port.value.shape)}, "
                    "a length is None that is not the steps' time axis. Give it a number."
                )

    def step_shape(self, value: Value) -> Shape:
        """Return the shape of one row of `value` in a single step."""
        return value.shape[2:] if value in self.sequences else value.shape[1:]

    def _is_time_invariant(self, value: Value) -> bool:
        """Return whether an op on sequences keeps their length, and does the same at every step.

        What it reads from a table by position does not count as a difference.
        """
        tables = self.tables_of(value)
        if value.op == "take" and tables:
            table, indices = value.inputs
            return table.op == "crop_to" and UNKNOWN not in table.inputs[0].shape and _counts_steps(indices)
        operands = value.inputs[:1] if value.op in ("broadcast_to", "reshape_to") else value.inputs
        others = [v for v in operands if v not in self.sequences and v not in tables]
        if any(map(is_open_table, others)) or (value.op == "attention" and _varies_by_query(value)):
            return False
        is_stack = value.op == "batched_matmul" and value.ndim > 3
        has_indices = value.op in ("take", "scatter") and value.attrs["axis"] > 1
        if value.op not in _BROADCASTING and not is_stack and not has_indices:
            return bool(_time_aligned_inputs(value)) or (value.op == "reshape" and value.shape[1] == 1)
        axis = 1 - value.ndim  # Time, counted from the end as broadcasting does.
        return all(len(v.shape) < -axis or v.shape[axis] == 1 for v in others)

    def refuse(self, value: Value, reason: str) -> NoReturn:
        layers = self.original.layers
        outputs = zip(layers, rewrite((layer.output for layer in layers), self._simplified), strict=True)
        names = (layer.name for layer, output in outputs if value in topological([output]))
        raise AdamasError(
            f"This model cannot take one step at a time: {next(names, f'a {value.op}')} {reason}. "
            "Give predict the whole sequence."
        )
