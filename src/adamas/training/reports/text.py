"""Plain-text tables, for summaries and profiles."""

from collections.abc import Iterator, Sequence

from adamas.graph.value import describe
from adamas.nn.nested import MODEL
from adamas.nn.network import Network


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Format a table whose first row is its heading. Columns after the first `text_columns` align right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = [f"<{width}" if place < text_columns else f">{width}" for place, width in enumerate(widths)]
    lines = ["  ".join(map(format, row, alignments)) for row in rows]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:]])


def parameter_counts(network: Network) -> Iterator[int]:
    """Yield each layer's number of parameters. A shared weight counts in the first layer that uses it."""
    counted = set(network.weights) - set(network.visible)
    for layer in network.layers:
        yield sum(weight.value.size for weight in set(layer.weights) - counted)
        counted.update(layer.weights)


def summary(network: Network) -> str:
    """Format the table that `Model.summary` prints."""
    rows = [
        ("layer", "type", "output", "parameters"),
        *((port.name, "Input", describe(port.value.shape), "0") for port in network.inputs),
    ]
    depths: dict[str | None, int] = {}
    models = {layer.name for layer in network.layers if layer.kind == MODEL}
    for layer, count in zip(network.layers, parameter_counts(network), strict=True):
        depth = depths[layer.name] = depths.get(layer.within, 0) + (layer.within in models)
        rows.append(("  " * depth + layer.name, layer.kind, describe(layer.output.shape), f"{count:,}"))
    rows.append(("total", "", "", f"{network.parameter_count:,}"))
    trained = sum(weight.value.size for weight in network.trained)
    if trained != network.parameter_count:
        rows.append(("trained", "", "", f"{trained:,}"))
    return table(rows, text_columns=3)
