"""Whatever one rank does, the job ends or goes on as a whole. `job` fails a test that hangs."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import adamas as ad
from adamas.training.checkpoints import checkpoint
from tests.distributed.fits import SGD, wide
from tests.support.jobs import environment, job, mpiexec
from tests.support.networks import classifier, points

pytestmark = pytest.mark.slow

START = """
import json, os, signal, sys, numpy as np, adamas as ad
from tests.distributed.sparing import compile_in_turn
from tests.support.networks import classifier, points, same_weights
compile_in_turn()
rank = int(os.environ["PMI_RANK"])
model, (x, y) = classifier(), points()
def fit(x=x, y=y, model=model, **options):
    usual = {"batch_size": 10, "optimizer": ad.SGD(0.05, momentum=0.9), "verbose": False}
    return model.fit(x, y, distributed=True, **usual | options)
def at_step(number, action):
    from adamas.training import pacing, train_step
    pacing.SECONDS_IN_A_RUN, steps = 0, train_step.TrainStep._run  # So that each run is one step.
    def watched(self, *arguments):
        if self.state.step == number:
            action()
        return steps(self, *arguments)
    train_step.TrainStep._run = watched
"""


def run(folder, script, count=2, **variables):
    return job(count, "-c", START + textwrap.dedent(script), cwd=folder, **variables)


REFUSALS = {
    "fit(model=ad.Sequential([ad.Input((4,)), ad.Dense(3 + rank, 'softmax')]))": (
        "Ranks 0 and 1 differ in their networks' numbers of parameters: 15 against 20."
    ),
    "fit(model=ad.Sequential([ad.Input((4,)), ad.Dense(3, ['tanh', 'relu'][rank])]))": "in their networks.",
    "fit(x[rank:], y[rank:])": "differ in their number of training rows: 50 against 49.",
    "fit(x + rank, y)": "differ in their training data.",
    "fit(validation=(x[rank:], y[rank:]))": "differ in their number of validation rows: 50 against 49.",
    "fit(validation=[None, 0.2][rank])": "Rank 0 is not validating, but rank 1 is about to validate.",
    "fit(*[(x, y), ([(x, y)], None)][rank])": "their kind of training data",
    "fit([(x[rank::2], y[rank::2])], None)": "ranks 0 and 1 gave different training batches.",
    "fit([(x[: 43 + rank], y[: 43 + rank])], None, model=classifier(), shuffle=False)": (
        "gave different training batches."
    ),
    "fit(model=classifier(), validation=[(x[rank::2], y[rank::2])])": "gave different validation batches.",
    "fit([(x[: 40 + 5 * rank], y[: 40 + 5 * rank])], None, model=classifier(), shuffle=False)": (
        "Rank 0 has come to the end of its data, but rank 1 has more."
    ),
    "fit(epochs=1 + rank)": "differ in their epochs: 1 against 2.",
    "fit(batch_size=10 + rank)": "differ in their batch_size: 10 against 11.",
    "fit(optimizer=ad.SGD(1 + rank))": "differ in their optimizer",
    "fit(local_steps=1 + rank)": "differ in their local_steps",
    "fit(checkpoint=[None, 'c.safetensors'][rank])": "differ in their use of checkpoint",
    "fit(checkpoint='no/c.safetensors')": "is not a folder",
    "fit(batch_size=1)": "batch_size is 1, but 2 ranks share each batch.",
    "fit(x, y + rank)": "has label 3",
    "fit(loss=[None, 'nonsense'][rank])": "nonsense",
}


def test_ranks_that_differ_are_all_refused_and_unchanged_and_can_go_on(tmp_path):
    script = f"""
        said = []
        for call in {list(REFUSALS)!r}:
            try:
                eval(call)
            except ad.AdamasError as error:
                said.append(str(error))
        assert same_weights(model, classifier())
        fit()
        json.dump(said, open(str(rank), "w"))
    """
    done = run(tmp_path, script)
    assert done.returncode == 0, done.stderr
    for rank in "01":
        for said, wanted in zip(json.loads((tmp_path / rank).read_text()), REFUSALS.values(), strict=True):
            assert wanted in said


OWN_STEP = """
from tests.support.own_steps import network, squared_error_step
class Setting(ad.Callback):
    def __init__(self, action): self.on_epoch_end = lambda epoch, logs: action()
def fit(y=x[:, :1], scale=1.0, callback=lambda: None, **options):
    global model, factor, number
    model, factor, number = network((4, 8, 1), 0), ad.Weight(1.0), scale
    step = squared_error_step(model)
    own = lambda x, y: step(x * factor * number, y)
    usual = {"epochs": 3, "shuffle": False, "verbose": False, "distributed": True}
    try:
        said = model.fit(x, y, 10, step=own, callbacks=[Setting(callback)], **usual | options)["loss"]
    except ad.AdamasError as error:
        said = str(error)
    return said, [weight.tolist() for weight in model.get_weights()]
def halve_on_rank_0():
    if rank == 0: factor.assign(factor / 2)
fit(epochs=1, checkpoint="run", callback=halve_on_rank_0)
json.dump({
    "diverged": fit(np.where(np.arange(50) == 29, 1e30, 0)[:, None]),
    "other step": fit(scale=1.0 + rank),
    "changed step": fit(callback=lambda: rank and globals().update(number=2.0)),
    "other validation": fit(validation=[(x[rank::2], x[rank::2, :1])]),
    "unbroken": fit(callback=halve_on_rank_0),
    "resumed": fit(checkpoint="run", resume=True, callback=halve_on_rank_0),
    "alone": fit(distributed=False, callback=halve_on_rank_0) if rank == 0 else None,
}, open(str(rank), "w"))
"""


def test_a_users_step_fails_resumes_and_follows_rank_0s_callbacks_on_all_ranks_alike(tmp_path):
    done = run(tmp_path, OWN_STEP)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    for name, message in {
        "diverged": "At step 3: Training diverged",
        "other step": "differ in their step function",
        "changed step": "differ in their step function",
        "other validation": "gave different validation batches",
    }.items():
        assert message in first[name][0]
        assert message in second[name][0]
    assert first["diverged"] == second["diverged"]
    assert first["unbroken"] == second["unbroken"] == first["resumed"] == second["resumed"]
    assert first["unbroken"][0] == pytest.approx(first["alone"][0], rel=1e-5)


HOOK = """
class Failing(ad.Callback):
    def on_epoch_end(self, epoch, logs):
        if rank == 1: {}
fit(epochs=10**6, callbacks=[Failing()])
"""
ENDINGS = {
    "before it joins": ("if rank == 1: raise ValueError\nfit()", "Another rank ended before it joined"),
    "before the fit": ("if ad.rank() == 1: raise ValueError\nfit()", "It failed with ValueError"),
    "by leaving": ("if ad.rank() == 1: sys.exit(0)\nfit()", "Rank 1 has ended, while rank 0 is starting"),
    "in a callback": (HOOK.format("1 / 0"), "Rank 1 failed: ZeroDivisionError: division by zero"),
    "in a step": (
        "if rank == 1: at_step(3, lambda: 1 / 0)\nfit()",
        "Rank 1 ends the job. It failed with Zero",
    ),
}


@pytest.mark.parametrize(("script", "message"), ENDINGS.values(), ids=ENDINGS)
def test_a_rank_that_fails_ends_the_job(script, message, tmp_path):
    done = run(tmp_path, script)
    assert done.returncode
    assert message in done.stderr


def test_a_rank_that_is_stuck_ends_the_job_after_the_time_limit(tmp_path):
    script = "fit()\nsys.modules['adamas.distributed.world'].world()._timeout = 1\n"
    done = run(tmp_path, script + HOOK.format("__import__('time').sleep(999)"))
    assert done.returncode
    assert "It waited 1 s for another rank (ADAMAS_RANK_TIMEOUT)" in done.stderr


def test_rank_0_keeps_answering_while_it_reads_the_shards_for_their_checksum(tmp_path):
    ad.data.prepare([points()], tmp_path / "shards")
    script = """
        import threading
        from adamas.data.shards.store import MappedStore as Store
        from adamas.distributed import messaging
        messaging._HEARTBEAT_SECONDS = 0.01
        gather, verified, has_answered = messaging.MessagingGroup.gather, Store.verified, threading.Event()
        def noted(*arguments):
            found = gather(*arguments)
            has_answered.set()
            return found
        def slowly(store):
            has_answered.clear()
            assert has_answered.wait(100)
            return verified(store)
        messaging.MessagingGroup.gather, Store.verified = noted, slowly
        fit("shards", None)
    """
    done = run(tmp_path, script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("sign", "victim", "step", "count"), [("KILL", 1, 10, 3), ("TERM", 1, 13, 1), ("INT", 0, 13, 1)]
)
def test_after_a_signal_the_checkpoint_resumes_on_another_number_of_ranks(
    sign, victim, step, count, tmp_path
):
    options = {"epochs": 4, "metrics": ["roc_auc"], "checkpoint": "c.safetensors", "resume": True}
    # Only rank 0 can see the file.
    start = "os.makedirs(f'in {rank}', exist_ok=True); os.chdir(f'in {rank}')\n"
    ending = f"if rank == {victim}: at_step(12, lambda: os.kill(os.getpid(), signal.SIG{sign}))\n"
    done = run(tmp_path, f"{start}{ending}fit(**{options})")
    assert done.returncode
    assert not list((tmp_path / "in 1").iterdir())
    assert checkpoint.read(tmp_path / "in 0/c.safetensors")[1].state.step == step

    saving = f"history = fit(**{options})\nnp.savez('end', *model.get_weights(), **history)"
    done = run(tmp_path, start + saving, count)
    assert done.returncode == 0, done.stderr
    model = classifier()
    history = model.fit(*points(), 10, 4, False, optimizer=SGD, metrics=["roc_auc"])
    found = np.load(tmp_path / f"in {count - 1}/end.npz")
    for place, wanted in enumerate(model.get_weights()):
        np.testing.assert_allclose(found[f"arr_{place}"], wanted, atol=2e-6)
    for name, wanted in history.items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-5)


STOPS = {
    "a signal": ("if rank == 1: at_step(2, lambda: os.kill(os.getpid(), signal.SIGTERM))", 3),
    "a signal between runs": (
        "from adamas.training.progress import Reporter; at_step(-1, None)\n"
        "Reporter.advance = lambda _, rows, means: (rank, rows) == (0, 30) and os.kill(os.getpid(), 2)",
        3,
    ),
    "a kill after a checkpoint": (
        "from adamas.training.checkpoints.resuming import Checkpoints; Checkpoints.is_due = True\n"
        "at_step(3, lambda: rank == 0 and os.kill(os.getpid(), signal.SIGKILL))",
        3,
    ),
}


@pytest.mark.parametrize(("stop", "step"), STOPS.values(), ids=STOPS)
def test_a_checkpoint_in_mid_epoch_has_the_moments_of_every_ranks_strip(stop, step, tmp_path):
    script = f"from tests.distributed.fits import wide\n{stop}\nfit(model=wide(), checkpoint='c.safetensors')"
    assert run(tmp_path, script, ADAMAS_RANK_TIMEOUT="120").returncode
    path = tmp_path / "c.safetensors"
    assert checkpoint.read(path)[1].state.step == step
    resumed, whole = wide(), wide()
    resumed.fit(*points(), 10, 1, False, optimizer=SGD, checkpoint=path, resume=True)
    whole.fit(*points(), 10, 1, False, optimizer=SGD)
    for found, wanted in zip(resumed.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-6)


def test_in_mid_epoch_a_model_with_strips_is_saved_but_not_pickled_with_stale_moments(tmp_path):
    script = """
        import pickle
        from unittest.mock import patch
        from adamas.training.snapshot import Snapshot
        from tests.distributed.fits import wide
        model, done = wide(), []
        def in_mid_epoch():
            model.save(f"model{rank}")
            with np.testing.assert_raises_regex(ad.AdamasError, "on_epoch_end"):
                pickle.dumps(model)
            done.append("refused")
        class Pickling(ad.Callback):
            def on_epoch_end(self, epoch, logs):
                done.append(same_weights(pickle.loads(pickle.dumps(model)), model))
        at_step(2, in_mid_epoch)
        with patch.object(Snapshot, "is_due", False):
            fit(model=model, callbacks=[Pickling()])
        assert done == ["refused", True]
    """
    done = run(tmp_path, script)
    assert done.returncode == 0, done.stderr


def test_an_error_on_one_rank_between_runs_leaves_all_with_the_moments_of_every_strip(tmp_path):
    script = """
        from unittest.mock import patch
        from adamas.training.progress import Reporter
        from adamas.training.metrics.totals import MetricTotals
        from adamas.training.snapshot import Snapshot
        from tests.distributed.fits import SGD, wide
        from tests.support.internals import moments
        at_step(-1, None)
        for owner, name, kind, is_due in [
            (MetricTotals, "add", MemoryError, False),
            (MetricTotals, "merged", MemoryError, True),
            (Reporter, "advance", ad.DivergenceError, False),
        ]:
            model, whole, usual = wide(), wide(), getattr(owner, name)
            def failing(*arguments):
                if (rank, model._state.step) == (1, 2):
                    raise kind("on purpose")
                return usual(*arguments)
            with patch.object(owner, name, failing), patch.object(Snapshot, "is_due", is_due):
                with np.testing.assert_raises_regex((kind, ad.AdamasError), "on purpose"):
                    fit(model=model, shuffle=False)
            whole.fit(x[:20], y[:20], 10, 1, False, optimizer=SGD, shuffle=False)
            for found, wanted in zip(*(m.get_weights() + moments(m) for m in (model, whole)), strict=True):
                np.testing.assert_allclose(found, wanted, atol=2e-6)
    """
    done = run(tmp_path, script, ADAMAS_RANK_TIMEOUT="120")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("topic", "step"), [("training", 1), ("validating", 5)])
def test_a_signal_to_a_rank_that_waits_for_the_others_still_gives_a_checkpoint(topic, step, tmp_path):
    script = f"""
        from adamas.distributed.messaging import MessagingGroup as Ranks
        gather = Ranks.gather
        def signalled(self, topic, own):
            if (rank, topic) == (1, {topic!r}):
                os.kill(os.getpid(), signal.SIGTERM)
            return gather(self, topic, own)
        Ranks.gather = signalled
        try:
            fit(validation=(x, y), checkpoint="c.safetensors")
        except SystemExit as end:
            open(str(rank), "w").write(str(end.code))
    """
    done = run(tmp_path, script, ADAMAS_RANK_TIMEOUT="120")
    assert done.returncode == 0, done.stderr
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["143", "143"]
    assert checkpoint.read(tmp_path / "c.safetensors")[1].state.step == step


def test_divergence_takes_every_rank_back_to_the_same_weights(tmp_path):
    script = """
        weights = []
        for local_steps in (1, 2):
            model = ad.Sequential([ad.Input((4,)), ad.Dense(3)])
            with np.testing.assert_raises(ad.DivergenceError):
                fit(x * 1e19, x[:, :3], loss="mse", model=model, local_steps=local_steps)
            weights += model.get_weights()
        np.savez(str(rank), *weights)
    """
    done = run(tmp_path, script)
    assert done.returncode == 0, done.stderr
    np.testing.assert_equal(*(dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(2)))
    assert all(np.isfinite(array).all() for array in np.load(tmp_path / "0.npz").values())


def test_rank_0_alone_reports_and_writes_and_its_callbacks_hold_for_all(tmp_path):
    script = """
        class OnlyFirst(ad.Callback):
            def on_epoch_end(self, epoch, logs):
                logs["own"] = 7
                self.model.learning_rate *= 0.5
                self.model.set_weights([0.5 * each for each in self.model.get_weights()])
        class Stopping(ad.Callback):
            def on_epoch_end(self, epoch, logs):
                self.model.stop_training = epoch == 2
        saving = ad.ModelCheckpoint(f"{rank}.safetensors", verbose=1)
        history = fit(epochs=9, verbose=True, callbacks=[[OnlyFirst(), Stopping()][rank], saving])
        json.dump([history, model.learning_rate], open(f"{rank}.json", "w"))
    """
    done = run(tmp_path, script)
    assert done.returncode == 0, done.stderr
    assert (done.stderr.count("epoch 1/9"), done.stderr.count("Saved epoch 1")) == (1, 1)
    assert [path.name for path in tmp_path.glob("*.safetensors")] == ["0.safetensors"]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second

    model, losses = classifier(), []
    for _ in range(3):
        losses += model.fit(*points(), 10, optimizer=SGD, verbose=False)["loss"]
        model.learning_rate *= 0.5
        model.set_weights([0.5 * each for each in model.get_weights()])
    assert first == [{"loss": pytest.approx(losses, rel=1e-5), "own": [7, 7, 7]}, model.learning_rate]


def test_a_launcher_of_another_mpi_is_refused():
    mpiexec(1)  # Only to skip without MPI.
    command = [sys.executable, "-c", "import adamas; adamas.rank()"]
    variables = environment(SLURM_STEP_NUM_TASKS="2", MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE="lo")
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert "The launcher started 2 ranks, but MPI sees each alone" in done.stderr


def test_local_steps_need_ranks():
    with pytest.raises(ad.AdamasError, match="needs distributed=True"):
        classifier().fit(*points(), local_steps=2)
