"""Compare the results on Adamas with those on JAX."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from adamas.training.reports.text import table
from benchmarks.keras_suite.results import Result
from benchmarks.keras_suite.selection import FOLDERS, LEFT_OUT, why_left_out

_NUMERICAL = re.compile(
    r"AssertionError.*(Not equal to tolerance|Arrays are not|are close| [!=]= |not \w+ than)"
)
_EXAMPLES = 3


def report(adamas: dict[str, Result], jax: dict[str, Result]) -> str:
    """Return the counts by folder, the numbers of tests left out, and the failures grouped by cause."""
    tests = sorted(adamas.keys() | jax.keys())
    left_out = Counter(map(why_left_out, tests))
    pairs = [
        (adamas.get(test, Result(test, "not run")), jax.get(test, Result(test, "not run")))
        for test in tests
        if not why_left_out(test)
    ]
    rows = [
        ["folder", "tests", "not run on JAX", "pass on JAX", "also on Adamas", "not run on Adamas", "share"]
    ]
    for folder in FOLDERS:
        rows.append(_counts(folder, [pair for pair in pairs if pair[0].test.startswith(folder)]))
    rows.append(_counts("all", pairs))
    # A test that is skipped only on Adamas counts as a failure.
    failures = [
        ours
        for ours, theirs in pairs
        if ours.outcome not in ("passed", "not run") and theirs.outcome in ("passed", "not run")
    ]
    numerical = [result for result in failures if _NUMERICAL.search(result.error)]
    return "\n".join(
        [
            table(rows, text_columns=1),
            "\nLeft out: " + ", ".join(f"{left_out[kind]} {kind}" for kind in LEFT_OUT),
            f"\nFailed comparisons of numbers: {len(numerical)}",
            *(f"  {result.test}" for result in numerical),
            f"\nOther failures: {len(failures) - len(numerical)}",
            *_by_cause(result for result in failures if result not in numerical),
        ]
    )


def _counts(name: str, pairs: list[tuple[Result, Result]]) -> list[str]:
    unknown = sum(theirs.outcome == "not run" for _, theirs in pairs)
    outcomes = Counter(ours.outcome for ours, theirs in pairs if theirs.outcome == "passed")
    counts = (len(pairs), unknown, outcomes.total(), outcomes["passed"], outcomes["not run"])
    return [name, *map(str, counts), f"{outcomes['passed'] / max(outcomes.total(), 1):.1%}"]


def _by_cause(failures: Iterable[Result]) -> list[str]:
    groups = defaultdict(list)
    for result in failures:
        groups[re.sub(r"\b\d+\b", "N", result.error.partition("\n")[0])[:200]].append(result)
    lines = []
    for cause, results in sorted(groups.items(), key=lambda group: -len(group[1])):
        lines.append(f"{len(results):5}  {cause}\n       at {results[0].place}")
        lines.extend(f"       {result.test}" for result in results[:_EXAMPLES])
    return lines
