"""The command line that the examples share."""

import argparse
from pathlib import Path


def options(about: str | None, data: str, epochs: int, *, required: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--data", type=Path, required=required, help=data)
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--rows", type=int, help="use only this many rows, for a quick try")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.data and not given.data.exists():
        parser.error(f"there is no {given.data}. --data is {data}.")
    return given


def report(results: dict[str, float]) -> None:
    for name, result in results.items():
        print(f"{name} {result:.4f}")
