"""The examples in the public docstrings run, and give what they show."""

import doctest
import inspect

import numpy as np
import pytest

import adamas as ad
from adamas.nn.scope import Scope
from adamas.training.model_trainer import ModelTrainer
from adamas.training.reports.history import History

MODULES = [ad, ad.ops, ad.data, ad.datasets]
PUBLIC = {
    f"{module.__name__}.{name}": member
    for module in MODULES
    for name in module.__all__
    if callable(member := getattr(module, name))
}
RETURNED = {each.__name__: each for each in (Scope, History, ModelTrainer)}


def docstrings_of(member):
    members = vars(member).items() if inspect.isclass(member) else ()
    methods = [each for name, each in members if name[0] != "_" or name == "__call__"]
    return [each.__doc__ or "" for each in (member, *methods) if callable(each) or isinstance(each, property)]


@pytest.mark.parametrize("name", PUBLIC | RETURNED)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    for text in docstrings_of((PUBLIC | RETURNED)[name]):
        names = {"ad": ad, "np": np, "ops": ad.ops}
        runner.run(doctest.DocTestParser().get_doctest(text, names, name, None, 0), out=report.append)
    assert "".join(report) == ""


def test_every_public_function_and_class_has_an_example():
    is_error = {
        name for name, each in PUBLIC.items() if inspect.isclass(each) and issubclass(each, Exception)
    }
    assert [name for name, each in PUBLIC.items() if ">>>" not in each.__doc__ and name not in is_error] == []
