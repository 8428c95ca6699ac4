import errno
import json
import os
import pickle
import signal

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies as st

import adamas as ad
from adamas.training import pacing
from adamas.training.checkpoints import resuming
from tests.support import long_run, processes
from tests.support.long_run import EPOCHS, STEPS
from tests.support.model_files import opened, places, rewrite
from tests.support.networks import classifier, cnn, identity, points, same_weights
from tests.support.signals import signal_during_run

pytestmark = pytest.mark.usefixtures("default_signal_handlers")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken") / "run"
    return *long_run.fit(checkpoint=path), path.read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def assert_same_run(found, unbroken, path):
    np.testing.assert_equal(dict(found[1]), dict(unbroken[1]))
    assert same_weights(found[0], unbroken[0])
    assert path.read_bytes() == unbroken[2]


def test_some_epochs_a_restart_and_the_rest_give_the_bits_of_one_run(path, unbroken, capsys):
    long_run.fit(epochs=3, checkpoint=path, resume=True)
    resumed = long_run.fit(classifier(seed=7), checkpoint=path, resume=True, verbose=True)
    assert_same_run(resumed, unbroken, path)
    assert [line[:9] for line in capsys.readouterr().err.splitlines()] == [f"epoch {n}/6" for n in (4, 5, 6)]
    assert_same_run(long_run.fit(checkpoint=path, resume=True, optimizer=None, metrics=None), unbroken, path)
    np.testing.assert_equal(dict(long_run.fit()[1]), dict(unbroken[1]))


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
@pytest.mark.parametrize(
    ("run", "steps"),
    [(1, 1), (STEPS + 3, STEPS + 2), (STEPS, STEPS), (STEPS + 1, STEPS)],
    ids=["first step", "in an epoch", "its last step", "its validation"],
)
def test_a_signal_saves_every_step_so_far(monkeypatch, path, unbroken, number, raised, run, steps):
    signal_during_run(monkeypatch, number, run)
    with pytest.raises(raised):
        long_run.fit(model := classifier(), checkpoint=path)
    assert opened(path)[0]["model"]["training"]["step"] == steps
    # The same model object, as in a notebook.
    assert_same_run(long_run.fit(model, checkpoint=path, resume=True), unbroken, path)


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_epoch_end"])
@pytest.mark.parametrize("when", [0, 2])
def test_a_signal_in_a_hook_resumes_from_before_it(monkeypatch, path, unbroken, hook, when):
    def interrupted(self, epoch, logs, real=getattr(long_run.Counting, hook)):  # noqa: B008
        real(self, epoch, logs)
        if epoch == when:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(long_run.Counting, hook, interrupted)
        with pytest.raises(KeyboardInterrupt):
            long_run.fit(model := classifier(), checkpoint=path)
    assert_same_run(long_run.fit(model, checkpoint=path, resume=True), unbroken, path)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_process_killed_at_random_moments_ends_with_the_same_bits(path, unbroken):
    """A moment is a count of calls of built-in functions, so it may fall anywhere, even inside a save."""
    script = """
        import os, pickle, signal, sys
        from adamas.training import fit, pacing
        from adamas.training.checkpoints import resuming
        from tests.support import long_run

        pacing.SECONDS_IN_A_RUN, resuming.SECONDS_BETWEEN, resuming._MAX_TIME_FRACTION = 0, 0, 1e9
        calls, real = 0, fit._FitLoop.run

        def count(frame, event, _):
            global calls
            calls += event == "c_call"
            if calls == {moment}:
                os.kill(os.getpid(), signal.SIGKILL)

        fit._FitLoop.run = lambda *arguments: sys.setprofile(count) or real(*arguments)
        result = long_run.fit(checkpoint={path!r}, resume=True)
        sys.setprofile(None)
        print(calls)
        with open({path!r} + ".result", "wb") as file:
            pickle.dump(result, file)
    """
    whole = int(processes.output_of(script.format(moment=-1, path=f"{path}.other")))
    reached = []
    for moment in np.random.default_rng(4).integers(whole // 20, whole // 6, 5):
        process = processes.start(script.format(moment=moment, path=str(path)))
        errors = process.communicate(timeout=240)[1]
        assert process.returncode == -signal.SIGKILL, errors
        reached.append(opened(path)[0]["model"]["training"]["step"])
    assert 0 < reached[0] < reached[-1] < EPOCHS * STEPS
    assert any(step % STEPS for step in reached)
    processes.output_of(script.format(moment=-1, path=str(path)))
    assert_same_run(pickle.loads(path.with_name(f"{path.name}.result").read_bytes()), unbroken, path)


def test_a_loaded_checkpoint_finishes_its_epoch_and_goes_on_exactly(monkeypatch, path):
    whole, expected = long_run.fit(callbacks=[])
    signal_during_run(monkeypatch, signal.SIGINT, STEPS + 3)
    with pytest.raises(KeyboardInterrupt):
        long_run.fit(callbacks=[], checkpoint=path)
    loaded, history = long_run.fit(ad.load(path, "cpu"), callbacks=[], epochs=EPOCHS - 1, optimizer=None)
    np.testing.assert_equal(dict(history), {name: results[1:] for name, results in expected.items()})
    assert same_weights(loaded, whole)


def test_a_run_that_stopped_early_stays_stopped_at_its_best(path):
    (first, history), (second, again) = (
        long_run.fit(callbacks=[ad.EarlyStopping(mode="max")], metrics=[], checkpoint=path, resume=True)
        for _ in "12"
    )
    assert (len(history["loss"]), again) == (2, history)
    assert same_weights(first, second)
    assert not same_weights(first, ad.load(path))


def test_the_best_epochs_running_statistics_come_back_after_several_restarts(path):
    def fit(epochs, **options):
        model = ad.Sequential([ad.Input((4,)), ad.BatchNormalization(), ad.Dense(3, "softmax")], seed=0)
        model.fit(*points(), epochs=epochs, optimizer=ad.Adam(0.1), verbose=False, **options)
        return model

    for epochs in (2, 3, 4):
        callbacks = [ad.EarlyStopping("loss", patience=9, mode="max")]
        fit(epochs, callbacks=callbacks, checkpoint=path, resume=True).save(path.with_name("restored"))
    fit(1).save(path.with_name("first"))
    assert path.with_name("restored").read_bytes() == path.with_name("first").read_bytes()


def frozen():
    (model := classifier()).freeze("dense")
    return model


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": cnn}, "it holds another network"),
        ({"model": frozen}, "frozen layers: none there, and dense here"),
        ({"x": points()[0] + (np.arange(200).reshape(50, 4) == 77).astype("f4")}, "training data"),
        ({"y": points()[1][::-1]}, "training data"),
        ({"sample_weight": None}, "sample weights"),
        ({"class_weight": {0: 2}}, "class weights"),
        ({"validation": 0.3}, "validation data"),
        ({"batch_size": 16}, "batch_size: 10 there, and 16 here"),
        ({"shuffle": False}, "shuffle"),
        ({"metrics": []}, "loss and metrics"),
        ({"optimizer": ad.AdamW(ad.CosineDecay(0.1, 41))}, "optimizer: .*40.0.* there, and .*41.0.* here"),
        ({"callbacks": []}, "callbacks: Counting, .* there, and none here"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_intact(path, unbroken, changes, message):
    path.write_bytes(unbroken[2])
    make = changes.get("model", classifier)
    with pytest.raises(ad.AdamasError, match=f"Cannot resume from .*{message}"):
        long_run.fit(**changes | {"model": (model := make())}, checkpoint=path, resume=True)
    assert (path.read_bytes(), model.learning_rate) == (unbroken[2], None)
    assert same_weights(model, make())


def test_a_loss_function_must_be_given_again_and_be_the_same(path):
    def fit(loss):
        return identity().fit([1], [3], loss=loss, checkpoint=path, resume=True, verbose=False)

    assert fit(lambda y, p: abs(y - p)) == fit(lambda y, p: abs(y - p)) == {"loss": [2]}
    for loss, message in (
        (None, "Pass it as loss="),
        (lambda y, p: (y - p) ** 2, "differ in their loss function"),
    ):
        with pytest.raises(ad.AdamasError, match=message):
            fit(loss)


def test_what_is_no_checkpoint_is_refused_and_left_intact(path, unbroken):
    classifier().save(path)
    for content, message in (
        (path.read_bytes(), "no training state"),
        (unbroken[2][:-1], "truncated"),
        (b"", "truncated"),
    ):
        path.write_bytes(content)
        with pytest.raises(ad.AdamasError, match=message):
            long_run.fit(checkpoint=path, resume=True)
        assert path.read_bytes() == content
    for options, message in (
        ({"resume": True}, "goes in checkpoint="),
        ({"resume": str(path), "checkpoint": path}, "resume is True or False"),
        ({"checkpoint": path.parent}, "it is a folder"),
        ({"checkpoint": path / "run"}, "not a folder that you can write in"),
        ({"checkpoint": True}, "Expected the path"),
    ):
        with pytest.raises(ad.AdamasError, match=message):
            long_run.fit(**options)


def test_a_full_disk_leaves_the_last_checkpoint_and_the_trained_model(path, unbroken, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    long_run.fit(epochs=2, checkpoint=path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(
            ad.AdamasError, match=r"No space left on device\. Any earlier file there is unchanged\.$"
        ):
            long_run.fit(model := classifier(), checkpoint=path, resume=True)
    assert model._state.step == 3 * STEPS
    assert_same_run(long_run.fit(checkpoint=path, resume=True), unbroken, path)


def test_weights_that_diverge_never_reach_the_checkpoint(path, monkeypatch):
    monkeypatch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(resuming, "_MAX_TIME_FRACTION", 1e9)
    options = {"loss": "mae", "optimizer": ad.SGD(1e30), "shuffle": False, "verbose": False}
    with pytest.raises(ad.DivergenceError, match="no longer finite after step 2"):
        identity().fit([0, 1e10, 0], [1, 0, 0], 1, checkpoint=path, **options)
    assert ad.load(path).predict([0]) == np.float32(1e30)


def test_a_callbacks_state_that_a_file_cannot_hold_is_named(path):
    class Listing(ad.Callback):
        def on_train_begin(self, logs=None):
            self.state["seen"] = []

    with pytest.raises(ad.AdamasError, match=r"cannot hold a callback's state\['seen'\]"):
        long_run.fit(callbacks=[Listing()], checkpoint=path)


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    """A checkpoint from the middle of the third epoch, and a model that has compiled its fit."""
    path = tmp_path_factory.mktemp("halfway") / "run"
    with pytest.MonkeyPatch.context() as patch:
        real, calls = resuming.Checkpoints.write, iter(range(2 * STEPS + 3))
        patch.setattr(resuming.Checkpoints, "write", lambda *a: next(calls, None) is None or real(*a))
        patch.setattr(resuming.Checkpoints, "is_due", True)
        patch.setattr(pacing, "SECONDS_IN_A_RUN", 0)
        model, _ = long_run.fit(checkpoint=path, epochs=3)
    assert opened(path)[0]["model"]["training"]["rows_done"] == 20
    return path, path.read_bytes(), model


def resumes_or_is_refused(halfway, change):
    path, content, model = halfway
    path.write_bytes(content)
    rewrite(path, change)
    try:
        ad.load(path)
        long_run.fit(model, checkpoint=path, resume=True, epochs=3)
    except ad.AdamasError:
        return False
    return True


@pytest.mark.slow
@settings(max_examples=250)
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, True, -1, 0, 3, 2**61, 10**400, 0.5, "", "Adam", [], [1], {}]),
)
def test_any_edit_of_the_training_state_resumes_or_is_refused(halfway, place, value):
    def change(metadata, *_):
        everywhere = list(places({name: metadata["model"][name] for name in ("training", "goals")}))[1:]
        record, key = everywhere[place % len(everywhere)]
        record[key] = value

    resumes_or_is_refused(halfway, change)


def test_a_missing_misshapen_or_stray_tensor_is_refused(halfway):
    halfway[0].write_bytes(halfway[1])
    names = [name for name in safetensors.numpy.load_file(halfway[0]) if name.startswith("/")]
    # What a user's own callback keeps is its own business.
    names = [
        name for name in names if not name.startswith(("/callbacks/0/", "/history/ends", "/history/learning"))
    ]
    assert {name.split("/")[1] for name in names} == {"moments", "sums", "tallies", "history", "callbacks"}
    assert resumes_or_is_refused(halfway, lambda *_: None)
    for name in (*names, "/stray"):
        assert not resumes_or_is_refused(halfway, lambda *a, n=name: a[2].update({n: np.ones((7, 7))})), name
    for name in names:
        assert not resumes_or_is_refused(halfway, lambda *a, n=name: a[2].pop(n)), name


def test_the_metadata_is_strict_json_and_the_checksum_covers_the_training_state(path, unbroken):
    path.write_bytes(unbroken[2])
    metadata, tensors = opened(path)
    json.dumps(metadata, allow_nan=False)
    for name, change in (("/history/loss", lambda a: a + 1), ("/tallies/0", lambda a: a.reshape(1, -1))):
        safetensors.numpy.save_file(
            tensors | {name: change(tensors[name])}, path, {"adamas": json.dumps(metadata)}
        )
        with pytest.raises(ad.AdamasError, match="checksum does not match"):
            ad.load(path)
