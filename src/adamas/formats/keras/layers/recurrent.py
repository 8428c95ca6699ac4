"""Converters for recurrent layers. They wrap Adamas's own, and add what Keras does at masked steps."""

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, MaskHandling
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops, views
from adamas.graph.value import Value
from adamas.nn.layers.recurrent import GRU, LSTM, MERGE_MODES, SimpleRNN
from adamas.nn.padding import running_count

_LAYERS: dict[str, type[GRU | LSTM | SimpleRNN]] = {"GRU": GRU, "LSTM": LSTM, "SimpleRNN": SimpleRNN}
_SETTINGS = ("units", "use_bias", "dropout", "recurrent_dropout", "return_sequences", "return_state")


class _RecurrentLayer:
    """An imported SimpleRNN, GRU or LSTM, alone or as one direction of a Bidirectional."""

    def __init__(self, config: LayerConfig) -> None:
        settings = config.take_present(*_SETTINGS, "go_backwards")
        has_gates = config.class_name != "SimpleRNN"
        for key in ("activation", "recurrent_activation") if has_gates else ("activation",):
            name = config.take(key) or "linear"
            if isinstance(name, str) and name in ops.ACTIVATIONS:
                settings[key] = name
            else:
                config.refuse(key, name)
        if config.class_name == "GRU":
            settings["reset_after"] = config.take("reset_after", False)  # Old files predate this option.
        self.zeroes_padding = config.take("zero_output_for_mask", False)
        self.layer = _LAYERS[config.class_name](**settings)

    def run(self, call: KerasCall, inputs: list[Value], prefix: str, backwards: bool) -> list[Value]:
        """Return the output, in the order of the input if it is a sequence, and then the final states."""
        original_mask = call.mask
        # With an initial state, Keras 3 uses only a `mask=` argument. The input's mask is still passed on.
        ignores_mask = call.version[0] == 3 and len(inputs) > 1 and call.kwargs.get("mask") is None
        call.mask = mask = None if ignores_mask else call.mask
        output, *states = self.layer._run(inputs, call, prefix, backwards=backwards)
        call.mask = original_mask
        if mask is None:
            return [output, *states]
        if self.zeroes_padding:
            is_visible = mask if self.layer.return_sequences else mask[:, 0 if backwards else -1]
        elif len(inputs) > 1:  # Until the first real step, Keras gives zeros and not the initial state.
            is_sequence = self.layer.return_sequences
            is_visible = (running_count(mask, backwards=backwards) if is_sequence else ops.sum(mask, 1)) > 0
        else:
            return [output, *states]
        return [ops.where(is_visible[..., None], output, 0), *states]

    def __call__(self, call: KerasCall) -> list[Value]:
        output, *states = self.run(call, call.inputs, "", self.layer.go_backwards)
        if self.layer.go_backwards and self.layer.return_sequences:
            output = views.flip(output, 1)  # Keras leaves the mask as it was.
        return [output, *states] if self.layer.return_state else [output]


def _bidirectional(config: LayerConfig) -> LayerFunction:
    mode = config.take("merge_mode", "concat")
    forward = config.take("layer")
    backward = config.take("backward_layer")
    directions = []
    for prefix, record in (("forward_", forward), ("backward_", backward or forward)):
        if (inner := config.of_inner_layer(record)).class_name not in _LAYERS:
            raise AdamasError(f"its layer must be a SimpleRNN, an LSTM or a GRU, but is {inner.class_name}.")
        directions.append(_RecurrentLayer(inner))
        directions[-1].zeroes_padding = directions[-1].layer.return_sequences
        inner.check_unread()
        config.functions |= {prefix + key: function for key, function in inner.functions.items()}
    first = directions[0].layer
    if first.go_backwards or (backward and not directions[1].layer.go_backwards):
        raise AdamasError("its forward layer must go forwards, and its backward layer backwards.")
    merge = None if mode is None else one_of("merge_mode", mode, MERGE_MODES)

    def build(call: KerasCall) -> list[Value]:
        x, *initial = call.inputs
        half = len(initial) // 2
        forward_results = directions[0].run(call, [x, *initial[:half]], "forward_", backwards=False)
        backward_results = directions[1].run(call, [x, *initial[half:]], "backward_", backwards=True)
        for prefix, results in (("forward_", forward_results), ("backward_", backward_results)):
            call.penalize(results if first.return_state else results[:1], prefix)
        outputs = [forward_results[0], backward_results[0]]
        if merge:
            outputs = [merge(*outputs)]
        if first.return_state:
            outputs += [*forward_results[1:], *backward_results[1:]]
        return outputs

    return build


CONVERTERS = {
    **dict.fromkeys(_LAYERS, Converter(_RecurrentLayer, MaskHandling.USES)),
    "Bidirectional": Converter(_bidirectional, MaskHandling.USES),
}
