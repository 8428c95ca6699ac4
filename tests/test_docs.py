import re

import pytest

import adamas as ad
from tests.support.pages import KERAS_BACKEND_PAGES, PAGES, examples_of, run_examples
from tests.support.processes import ROOT

INDEX = ROOT / "docs" / "README.md"
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
# A Python file or a folder in backticks, or any path under one of the repository's top folders.
SOURCE_PATH = re.compile(
    r"(?<=`)[\w/]+(?:\.pyi?|/)(?=`)|(?<![\w/.])(?:src|tests|examples|benchmarks)/[\w/]*(?:\.\w+)?"
)
NOT_SOURCE = {"raw/", "MNIST/raw/", "FashionMNIST/raw/"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_of(page) and page not in KERAS_BACKEND_PAGES],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch, request):
    if "\nimport keras" in page.read_text("utf-8"):
        request.getfixturevalue("keras")
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["ad"] is ad


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def links():
    """Return the page, the target and the anchor of every link within the repository."""
    return [
        (page, (page.parent / path).resolve() if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page))
    ]


def anchors_of(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_that_exist():
    assert [(page.name, target) for page, target, _ in links() if not target.exists()] == []


def test_links_lead_to_headings_that_exist():
    anchored = [(page.name, target, anchor) for page, target, anchor in links() if anchor]
    assert anchored
    assert [(name, anchor) for name, target, anchor in anchored if anchor not in anchors_of(target)] == []


def test_the_index_lists_every_page():
    listed = {target for page, target, _ in links() if page == INDEX}
    assert set(PAGES) - listed == {ROOT / "README.md", INDEX}


def test_every_source_path_in_the_docs_exists():
    paths = {(page, path) for page in PAGES for path in SOURCE_PATH.findall(page.read_text("utf-8"))}
    folders = [ROOT, ROOT / "src" / "adamas", ROOT / "src" / "keras_adamas" / "src", ROOT / "examples"]
    assert paths
    assert [
        (page.name, path)
        for page, path in paths
        if path not in NOT_SOURCE and not any((folder / path).exists() for folder in folders)
    ] == []


def test_every_module_that_the_docs_run_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    paths = [ROOT / name.replace(".", "/") for name in re.findall(r"-m ((?:benchmarks|tests)[\w.]+)", text)]
    assert paths
    assert [path for path in paths if not path.is_dir() and not path.with_suffix(".py").exists()] == []


def test_every_public_name_is_in_the_docs():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    classes = ad.Sequential, ad.data.Pipeline, ad.data.Shards
    methods = [name for each in classes for name in dir(each) if name[0] != "_" and hasattr(each, name)]
    assert [
        name
        for name in (*ad.__all__, *ad.ops.__all__, *ad.data.__all__, *methods)
        if not re.search(rf"[`.]{name}\b", text)
    ] == []
