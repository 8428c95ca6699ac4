"""The command line that the examples share."""

import argparse
from pathlib import Path


def parse_arguments(
    description: str | None, data_help: str, epochs: int, *, required: bool = True
) -> argparse.Namespace:
    """Parse the flags. `epochs` is the default, and `required` says whether --data is."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=required, help=data_help)
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--rows", type=int, help="use only this many rows, for a quick try")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data and not args.data.exists():
        parser.error(f"there is no {args.data}. --data is {data_help}.")
    return args


def report(results: dict[str, float]) -> None:
    for name, result in results.items():
        print(f"{name} {result:.4f}")
