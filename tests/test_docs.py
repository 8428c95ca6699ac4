import re

import pytest

import adamas as ad
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("CONTRIBUTING.md"), *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch, request):
    if "\nimport keras" in page.read_text("utf-8"):
        request.getfixturevalue("keras")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), names)
    assert names["ad"] is ad


def test_links_between_pages_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
    assert {(page.parent / link).resolve() for page, link in links} >= set(PAGES[1:])


def test_every_public_name_is_in_the_docs():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    classes = ad.Sequential, ad.data.Pipeline, ad.data.Shards
    methods = [name for each in classes for name in dir(each) if name[0] != "_" and hasattr(each, name)]
    assert [
        name
        for name in (*ad.__all__, *ad.ops.__all__, *ad.data.__all__, *methods)
        if not re.search(rf"[`.]{name}\b", text)
    ] == []
