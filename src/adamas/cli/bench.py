"""`adamas bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adamas.cli import options
from adamas.cli.options import flag
from adamas.cli.terminal import printable, tell
from adamas.destinations import as_path, check_replaceable, check_writable, is_same_file
from adamas.errors import AdamasError

if TYPE_CHECKING:
    from adamas.bench.results import BenchResults

_DEFAULT_SECONDS, _MIN_SECONDS, _MAX_SECONDS = 1.5, 0.01, 600
_MAX_FILES = 20
_WORKLOADS_HELP = (
    "Any of mnist_cnn, cifar_cnn, mnist_mlp, higgs_mlp, char_lstm, imdb_lstm and cifar_resnet, which are the "
    "default; random_cnn_0 to random_cnn_9; varied; or all. With --compare, result files."
)


def bench(
    names: Annotated[list[str] | None, typer.Argument(metavar="WORKLOAD", help=_WORKLOADS_HELP)] = None,
    device: Annotated[
        list[str] | None, flag("Time only this device, such as cpu or cuda:1. May be repeated.")
    ] = None,
    seconds: Annotated[
        float | None,
        flag(f"About how long to time each contender on each workload. Default: {_DEFAULT_SECONDS}."),
    ] = None,
    peers: Annotated[bool, flag("Whether to add PyTorch, Keras and JAX, where installed.")] = True,
    json: Annotated[Path | None, flag("Write the results to this file.")] = None,
    chart: Annotated[Path | None, flag("Draw the results in this .png, .svg or .pdf file.")] = None,
    compare: Annotated[bool, flag("Compare result files instead of timing.", "--compare")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure how fast this machine trains, on each of its devices, or compare several machines."""
    from adamas.bench import charts, results_file
    from adamas.training.reports import plots

    chart = chart and plots.check(chart, overwrite=True)  # What it would replace is checked after the names.
    if compare:
        run_flags = {
            "--device": device,
            "--seconds": seconds is not None,
            "--no-peers": not peers,
            "--json": json,
        }
        for name, value in run_flags.items():
            if value:
                raise AdamasError(
                    f"{name} is for a run, and --compare only reads files. Leave one of them out."
                )
        _compare([as_path(name, "a result file") for name in names or []], chart, overwrite)
        return
    seconds = _DEFAULT_SECONDS if seconds is None else seconds
    if not _MIN_SECONDS <= seconds <= _MAX_SECONDS:
        raise AdamasError(f"--seconds must be from {_MIN_SECONDS} to {_MAX_SECONDS}, but is {seconds}.")
    for name in names or []:
        if name.lower().endswith(".json"):
            raise AdamasError(f"{name} is not a workload. Use --compare to read it, or --json to write it.")
    if json:
        json = as_path(json, "a result file")
        check_writable(json, "results.json")
        if chart and is_same_file(json, chart):
            raise AdamasError(f"--json and --chart both name {json}. Give each its own file.")
        check_replaceable(json, "a file of results", results_file.is_results_file, overwrite)
    if chart:
        plots.check(chart, overwrite)
    results = _measure(names or [], device or [], seconds, peers)
    if json:
        results_file.write(json, results)
        tell(f"Wrote {json}.")
    if chart:
        charts.draw_results(chart, {"": results}, overwrite)
        tell(f"Wrote {chart}.")
    raise typer.Exit(1 if results.failures else 0)


def _measure(names: Sequence[str], devices: Sequence[str], seconds: float, peers: bool) -> "BenchResults":
    from adamas.bench import tables
    from adamas.bench.session import BenchSession
    from adamas.bench.workloads import DEFAULT_WORKLOADS, expand_groups

    workloads = expand_groups(names or DEFAULT_WORKLOADS)
    with BenchSession(tell) as session:
        results = session.results
        session.add_devices(devices)
        if not names and not devices:
            session.limit_emulated_devices()
        if peers:
            session.add_peers()
        print(tables.heading(results), flush=True)
        for number, name in enumerate(workloads, 1):
            tell(f"Timing {name}, {number} of {len(workloads)}.")
            workload = session.time_workload(name, seconds)
            if results.timings_of(workload):
                print(f"\n{tables.workload_table(results, workload)}", flush=True)
    if not results.timings:
        raise AdamasError(
            "Nothing could be timed, so there are no results. `adamas devices` tests each device."
        )
    print("", tables.NOTES, *tables.failure_lines(results), sep="\n")
    return results


def _compare(paths: Sequence[Path], chart: Path | None, overwrite: bool) -> None:
    from adamas.bench import charts, results_file, tables

    paths = list(dict.fromkeys(paths))
    if not 1 <= len(paths) <= _MAX_FILES:
        raise AdamasError(
            f"--compare takes 1 to {_MAX_FILES} result files, but got {len(paths)}. "
            "For example: adamas bench --compare laptop.json server.json"
        )
    if chart and any(is_same_file(chart, path) for path in paths):
        raise AdamasError(f"{chart} is one of the result files. Give the chart its own file.")
    stems = [printable(path.stem) for path in paths]
    labels = stems if len(set(stems)) == len(stems) else [printable(str(path)) for path in paths]
    files = {label: results_file.read(path) for label, path in zip(labels, paths, strict=True)}
    print(tables.comparison(files))
    if chart:
        charts.draw_results(chart, files, overwrite)
        tell(f"Wrote {chart}.")
