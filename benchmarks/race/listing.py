"""Race examples/keras_mnist.py, the classic Keras script, on each of Keras's back ends.

The script runs as it is written, in a fresh process with an empty compiler cache, and the back ends
alternate. Only the environment differs: the others get the variables that the race gives them. "fit" is the
whole call, with compiling, and "later epochs" is the mean of all its epochs but the first. Each lead is a
back end's time over Adamas's, as the median and range of the rounds.

The exit status is 1 unless Adamas's loss in the last epoch is within 15% of the range of the others'.
"""

import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

from adamas.bench.contenders import KERAS_ON_ADAMAS, KERAS_PEERS, LOSS_TOLERANCE, contender_of
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.training.reports.text import table
from benchmarks.harness import (
    ROOT,
    alternate,
    call_in_fresh_process,
    new_parser,
    positive_integer,
    warn_if_too_few,
)
from benchmarks.race.command import installed_peers
from benchmarks.race.rounds import CACHE_VARIABLES

SCRIPT = ROOT / "examples" / "keras_mnist.py"
TIMES = ("fit", "first epoch", "later epochs")

Runs = dict[str, list[dict[str, float]]]
"""What `measure` returned, by back end and by round."""


def measure(arguments: list[str]) -> dict[str, float]:
    """Run the script on the back end that the environment chooses, and return its seconds and results."""
    import keras

    import adamas

    fit, clock = keras.Model.fit, []

    def timed_fit(model: keras.Model, *data: object, **options: object) -> object:
        stamp = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: clock.append(perf_counter()))
        clock.append(perf_counter())
        return fit(model, *data, **options, callbacks=[stamp])

    with (
        patch.dict(vars(adamas), keras=keras),  # The script's import would choose Adamas.
        patch.object(keras.Model, "fit", timed_fit),
        patch.object(sys, "argv", [SCRIPT.name, *arguments]),
    ):
        names = runpy.run_path(str(SCRIPT))
    start, first, *later = clock
    loss, accuracy = names["model"].history.history["loss"][-1], names["accuracy"]
    seconds = later[-1] - start, first - start, (later[-1] - first) / len(later)
    return {**dict(zip(TIMES, seconds, strict=True)), "loss": float(loss), "accuracy": float(accuracy)}


def _median(runs: Runs, name: str, figure: str) -> float:
    return Spread.of(run[figure] for run in runs[name]).median


def report(runs: Runs) -> Iterator[str]:
    rows = [("back end", *(f"{time}, s" for time in TIMES), "training loss", "test accuracy")]
    for name in runs:
        seconds = (f"{_median(runs, name, time):.2f}" for time in TIMES)
        results = f"{_median(runs, name, 'loss'):.4f}", f"{_median(runs, name, 'accuracy'):.2%}"
        rows.append((name, *seconds, *results))
    yield table(rows, text_columns=1)
    for name in list(runs)[1:]:
        rounds = list(zip(runs[name], runs[KERAS_ON_ADAMAS], strict=True))
        whole, later = (Spread.of(theirs[t] / ours[t] for theirs, ours in rounds) for t in TIMES[::2])
        yield f"Adamas's lead over {name} is {whole:.2f} in fit, and {later:.2f} in its later epochs."


def do_losses_agree(runs: Runs) -> bool:
    ours, *theirs = (_median(runs, name, "loss") for name in runs)
    low, high = min(theirs, default=ours), max(theirs, default=ours)
    return (1 - LOSS_TOLERANCE) * low <= ours <= (1 + LOSS_TOLERANCE) * high


def main(arguments: Sequence[str] | None = None) -> None:
    parser = new_parser("race.listing", __doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="a folder with MNIST's files (default: the MNIST sample)")
    add("--epochs", type=positive_integer, default=12, metavar="N", help="at least 2; default: %(default)s")
    add("--rows", type=positive_integer, metavar="N", help="train and test on only so many rows")
    add("--peers", nargs="*", choices=KERAS_PEERS, default=KERAS_PEERS, help="keras is Keras on TensorFlow")
    options = parser.parse_args(arguments)
    if options.epochs < 2:
        parser.error("--epochs must be at least 2, since the first one compiles")
    flags = [f"--{flag}={value}" for flag in ("data", "epochs", "rows") if (value := getattr(options, flag))]
    print(describe_cpu(), flush=True)

    def run(name: str) -> dict[str, float]:
        with TemporaryDirectory() as cache:
            variables = dict.fromkeys(CACHE_VARIABLES, cache) | contender_of(name).environment()
            figures = call_in_fresh_process(name, measure, flags, environment=variables)
        print(f"{name}: fit took {figures['fit']:.2f} s", file=sys.stderr)
        return figures

    runs = alternate([KERAS_ON_ADAMAS, *installed_peers(options.peers)], options.rounds, run)
    print("\n".join(report(runs)))
    warn_if_too_few(options.rounds)
    if not do_losses_agree(runs):
        sys.exit("LOSS CHECK FAILED, so these times are no result.")


if __name__ == "__main__":
    main()
