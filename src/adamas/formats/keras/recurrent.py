"""Recurrent layers."""

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.formats.keras.calls import Call, Kind, Masks, Step
from adamas.formats.keras.options import Options
from adamas.graph import ops, views
from adamas.graph.value import Value
from adamas.nn.layers.recurrent import _MERGES, GRU, LSTM, SimpleRNN
from adamas.nn.padding import running_count

_LAYERS: dict[str, type[GRU | LSTM | SimpleRNN]] = {"GRU": GRU, "LSTM": LSTM, "SimpleRNN": SimpleRNN}
_SETTINGS = (
    "units",
    "use_bias",
    "dropout",
    "recurrent_dropout",
    "return_sequences",
    "return_state",
    "go_backwards",
)


class _Direction:
    def __init__(self, options: Options) -> None:
        given = options.given(*_SETTINGS)
        for key in ("activation", "recurrent_activation")[: 1 + (options.kind != "SimpleRNN")]:
            name = options(key) or "linear"
            if isinstance(name, str) and name in ops.ACTIVATIONS:
                given[key] = name
            else:
                options.refuse(key, name)
        if options.kind == "GRU":
            given["reset_after"] = options("reset_after", False)  # Older files have neither it nor the key.
        self.is_keras_3 = options.version[0] == 3
        self.zeroes_padding = options("zero_output_for_mask", False)
        self.layer = _LAYERS[options.kind](**given)

    def run(self, call: Call, sources: list[Value], prefix: str, backwards: bool) -> list[Value]:
        """The output, lined up with the input, and then the final states."""
        passed_on = call.mask
        # Given a state, Keras 3 heeds only a mask that the call names. Its input's still goes to its output.
        is_blind = self.is_keras_3 and len(sources) > 1 and call.kwargs.get("mask") is None
        call.mask = mask = None if is_blind else call.mask
        output, *states = self.layer._run(sources, call, prefix, backwards=backwards)
        call.mask = passed_on
        if mask is None:
            return [output, *states]
        if self.zeroes_padding:
            is_shown = mask if self.layer.return_sequences else mask[:, 0 if backwards else -1]
        elif len(sources) > 1:  # Until the first real step, Keras gives zeros and not the initial state.
            is_sequence = self.layer.return_sequences
            is_shown = (running_count(mask, backwards=backwards) if is_sequence else ops.sum(mask, 1)) > 0
        else:
            return [output, *states]
        return [ops.where(is_shown[..., None], output, 0), *states]

    def __call__(self, call: Call) -> list[Value]:
        output, *states = self.run(call, call.inputs, "", self.layer.go_backwards)
        if self.layer.go_backwards and self.layer.return_sequences:
            output = views.flip(output, 1)  # Keras leaves the mask as it was.
        return [output, *states] if self.layer.return_state else [output]


def _bidirectional(options: Options) -> Step:
    forward, mode = options("layer"), options("merge_mode", "concat")
    backward = options("backward_layer")
    ways = []
    for record in (forward, backward or forward):
        if (inner := options.within(record)).kind not in _LAYERS:
            raise AdamasError(f"its layer must be a SimpleRNN, an LSTM or a GRU, but is {inner.kind}.")
        ways.append(_Direction(inner))
        ways[-1].zeroes_padding = ways[-1].layer.return_sequences
        inner.finish()
    first = ways[0].layer
    if first.go_backwards or (backward and not ways[1].layer.go_backwards):
        raise AdamasError("its forward layer must go forwards, and its backward layer backwards.")
    merge = None if mode is None else one_of("merge_mode", mode, _MERGES)

    def step(call: Call) -> list[Value]:
        x, *initial = call.inputs
        half = len(initial) // 2
        ahead = ways[0].run(call, [x, *initial[:half]], "forward_", backwards=False)
        behind = ways[1].run(call, [x, *initial[half:]], "backward_", backwards=True)
        outputs = [merge([ahead[0], behind[0]])] if merge else [ahead[0], behind[0]]
        return outputs + [*ahead[1:], *behind[1:]] * first.return_state

    return step


KINDS = {
    **dict.fromkeys(_LAYERS, Kind(_Direction, Masks.SEEN)),
    "Bidirectional": Kind(_bidirectional, Masks.SEEN),
}
