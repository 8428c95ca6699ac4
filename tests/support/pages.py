"""The pages of the docs, and running their examples."""

import re

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("CONTRIBUTING.md"), *sorted((ROOT / "docs").rglob("*.md"))]
_EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples_of(page):
    return _EXAMPLE.findall(page.read_text("utf-8"))


KERAS_BACKEND_PAGES = [page for page in PAGES if "from adamas import keras" in "".join(examples_of(page))]
"""Their examples run in the process of `tests/keras_backend/`."""


def run_examples(page):
    """Run a page's examples in order, and return the names that they define."""
    names = {}
    for example in examples_of(page):
        exec(compile(example, page.name, "exec"), names)
    return names
