"""The results on one back end, stored as lines of JSON. The last line about a test is the one that counts."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Result:
    test: str
    outcome: Literal["not run", "passed", "failed", "crashed", "skipped"]
    seconds: float = 0.0
    error: str = ""
    place: str = ""
    """The file and line that raised the error."""


def read_results(path: Path) -> dict[str, Result]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result.test: result for result in (Result(**json.loads(line)) for line in lines)}


def append_results(path: Path, *results: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(asdict(result)) + "\n" for result in results)
