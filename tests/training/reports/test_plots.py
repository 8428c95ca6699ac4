"""Plots of a history, of ROC curves and of a confusion matrix."""

import sys

import numpy as np
import pytest

import adamas as ad
from tests.support import processes
from tests.support.networks import classifier, identity, points

AWKWARD = ["$x^$", "_hidden", "<script>"]


@pytest.fixture(scope="module")
def trained():
    model, metrics = classifier(), ["accuracy", "confusion_matrix"]
    return model, model.fit(*points(), epochs=3, metrics=metrics, validation=0.2, verbose=False)


@pytest.mark.slow
def test_a_history_has_a_panel_for_each_number_with_both_its_curves(trained, tmp_path):
    figure = trained[1].plot(tmp_path / "history.PNG")
    assert (tmp_path / "history.PNG").read_bytes().startswith(b"\x89PNG")
    assert {axes.get_title(): [list(line.get_ydata()) for line in axes.lines] for axes in figure.axes} == {
        name: [trained[1][name], trained[1][f"val_{name}"]] for name in ("loss", "accuracy")
    }


@pytest.mark.slow
def test_roc_curves_are_scikit_learns_and_names_stay_plain_text(trained, sklearn, tmp_path):
    (x, y), weights = points(), np.linspace(1, 2, 50)
    (axes,) = trained[0].plot_roc(x, y, tmp_path / "roc.svg", labels=AWKWARD, sample_weight=weights).axes
    for label, (line, text) in enumerate(zip(axes.lines[1:], axes.get_legend().get_texts(), strict=True)):
        scores = trained[0].predict(x)[:, label]
        curve = sklearn.metrics.roc_curve(y == label, scores, sample_weight=weights, drop_intermediate=False)[
            :2
        ]
        np.testing.assert_allclose(line.get_data(), curve)
        assert text.get_text() == f"{AWKWARD[label]}  ({sklearn.metrics.auc(*curve):.3f})"
    assert "<script>" not in (tmp_path / "roc.svg").read_text()


def test_one_yes_or_no_output_has_one_curve_and_a_two_by_two_matrix():
    model, data = identity(1, "sigmoid"), ([-1, 1, 2, 3], [0, 0, 1, 1])
    (text,) = model.plot_roc(*data, labels=["noise", "signal"]).axes[0].get_legend().get_texts()
    assert text.get_text() == "signal  (1.000)"
    assert [text.get_text() for text in model.plot_confusion(*data).axes[0].texts] == ["1", "1", "0", "2"]


@pytest.mark.parametrize(("loss", "cells"), [("mse", "1001"), ("binary_cross_entropy", "0101")])
@pytest.mark.slow
def test_a_confusion_plot_reads_a_linear_output_as_the_last_fit_did(loss, cells):
    model, data = identity(), ([0.2, 0.8], [0, 1])
    model.fit(*data, loss=loss, optimizer=ad.SGD(0), verbose=False)
    assert "".join(text.get_text() for text in model.plot_confusion(*data).axes[0].texts) == cells


@pytest.mark.slow
def test_a_confusion_plot_of_one_of_several_outputs_can_be_saved_again(tmp_path):
    x = ad.Input((3,))
    model = ad.Model(x, {"other": -x, "kind": ad.ops.softmax(x)})
    figure = model.plot_confusion(np.eye(3)[[0, 2, 2]], [0, 1, 2], labels=AWKWARD, output="kind")
    assert "".join(text.get_text() for text in figure.axes[0].texts) == "100001001"
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == AWKWARD
    figure.savefig(tmp_path / "again.pdf")
    with pytest.raises(ad.AdamasError, match="output must be one of 'other', 'kind'"):
        model.plot_roc(np.eye(3), [0, 1, 2])


@pytest.mark.slow
def test_matplotlib_is_imported_only_to_plot_and_saving_needs_no_pyplot(tmp_path):
    script = f"""
        import sys
        history = networks.classifier().fit(*networks.points(), verbose=False)
        print("matplotlib" in sys.modules)
        history.plot({str(tmp_path / "history.png")!r})
        print("matplotlib.pyplot" in sys.modules)
    """
    assert processes.output_of(script).split() == ["False", "False"]


def test_without_matplotlib_it_gives_the_install_command(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ad.AdamasError, match=r'pip install "\.\[plot\]"'):
        trained[1].plot()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, history: history.plot("history.txt"), "must end in .png"),
        (lambda model, history: history.plot("absent/history.png"), "not a folder that you can write in"),
        (lambda model, history: type(history)(loss=[]).plot("a.png"), "no epochs"),
        (lambda model, history: model.plot_roc(*points(), "a.png", labels="abc"), "list of 3 names"),
        (lambda model, history: model.plot_roc(points()[0], [1] * 50, "a.png"), "only one kind"),
        (lambda *_: identity(3, "sigmoid").plot_confusion(np.eye(3), np.eye(3), "a.png"), "several labels"),
    ],
)
@pytest.mark.slow
def test_a_refused_plot_writes_nothing(trained, draw, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ad.AdamasError, match=message):
        draw(*trained)
    assert list(tmp_path.iterdir()) == []
