"""Plain-text tables, for summaries and profiles."""

from collections.abc import Iterator, Sequence

from adamas.graph.value import describe
from adamas.nn.network import Network


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first row is the heading. Columns after the text ones are numbers, and align right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(n) if i < text_columns else cell.rjust(n)
            for i, (cell, n) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:]])


def parameter_counts(network: Network) -> Iterator[int]:
    """For each layer. A shared weight counts where it is first used."""
    counted = set(network.weights) - set(network.visible)
    for layer in network.layers:
        yield sum(weight.value.size for weight in set(layer.weights) - counted)
        counted.update(layer.weights)


def summary(network: Network) -> str:
    rows = [
        ("layer", "type", "output", "parameters"),
        *((port.name, "Input", describe(port.value.shape), "0") for port in network.inputs),
    ]
    for layer, count in zip(network.layers, parameter_counts(network), strict=True):
        rows.append((layer.name, layer.kind, describe(layer.output.shape), f"{count:,}"))
    rows.append(("total", "", "", f"{network.parameter_count:,}"))
    if (trained := sum(weight.value.size for weight in network.trained)) != network.parameter_count:
        rows.append(("trained", "", "", f"{trained:,}"))
    return table(rows, text_columns=3)
