"""The examples that need this back end run, in the docs and in the docstrings."""

import doctest

import pytest

from adamas import keras
from keras_adamas import GradientTape
from tests.support.pages import KERAS_BACKEND_PAGES, run_examples


@pytest.mark.slow
@pytest.mark.parametrize("page", KERAS_BACKEND_PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["keras"].backend.backend() == "adamas"


@pytest.mark.parametrize("member", [GradientTape, keras.Model.to_adamas], ids=lambda member: member.__name__)
def test_a_docstrings_example_runs(member, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"keras": keras, "GradientTape": GradientTape}
    examples = doctest.DocTestParser().get_doctest(member.__doc__, names, member.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
