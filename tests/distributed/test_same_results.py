"""Ranks compute what one process does."""

import os
import pickle
import sys
from functools import cache

import numpy as np
import pytest

import adamas as ad
from tests.distributed import fits
from tests.support.jobs import job
from tests.support.networks import identity, points, same_weights

pytestmark = pytest.mark.slow

IN_STRIPS = [fit.__name__ for fit in fits.IN_STRIPS]
# A third rank adds unequal strips, unequal shares of rows, and a rank that is neither the first nor the last.
ON_THREE = [
    *("large_matrices", "strips_go_on_alone", "batch_norm", "mixing_losses"),
    *("shards", "split_shards", "shards_in_turn", "iterable", "stored_rows"),
]
ON_TWO = [name for name in (*fits.FITS, "gan") if name not in ON_THREE]
APART = {"WITHOUT_SHARED_MEMORY": "machines"}
JOBS = {
    "two ranks": (2, "cpu", ON_TWO, {}),
    "two machines": (2, "cpu", [name for name in IN_STRIPS if name in ON_TWO], APART),
    "three ranks": (3, "cpu", ON_THREE, {}),
    "three machines": (3, "cpu", [name for name in IN_STRIPS if name in ON_THREE], APART),
    "two threads each": (
        2,
        "cpu",
        ["large_matrices", "callbacks", "shards", "pairs", "words"],
        {"ADAMAS_THREADS": "2"},
    ),
    "no shared memory": (2, "cpu", ["large_matrices"], {"WITHOUT_SHARED_MEMORY": "no room"}),
    "beside a GPU": (2, "cpu,opencl", ["batch_norm", "table_in_groups", "large_matrices"], {}),
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The folder that the fits run in, and a function that gives what each ends with in one process."""
    folder = tmp_path_factory.mktemp("fits")

    @cache
    def outcome(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            fits.with_small_windows(patch.setattr)
            return fits.outcome(name, "cpu")

    ad.data.prepare([fits.weighted_points(3001)], folder / "shards")
    return folder, outcome


@pytest.mark.parametrize(("count", "devices", "names", "variables"), JOBS.values(), ids=JOBS)
def test_ranks_end_with_the_weights_and_history_of_one_process(
    count, devices, names, variables, alone, request
):
    folder, outcome = alone
    if "opencl" in devices:
        devices = devices.replace("opencl", request.getfixturevalue("opencl"))
    done = job(count, "-m", "tests.distributed.fits", devices, *names, cwd=folder, **variables)
    assert done.returncode == 0, done.stderr
    first, *others = (pickle.loads((folder / f"rank {rank}").read_bytes()) for rank in range(count))
    can_share_memory = (
        devices == "cpu" and "WITHOUT_SHARED_MEMORY" not in variables and sys.platform == "linux"
    )
    assert first["has common memory"] == can_share_memory
    for name in names:
        weights, history = outcome(name)
        for found, wanted in zip(first[name][0], weights, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=5e-6, err_msg=name)
        assert list(first[name][1]) == list(history)
        for key, wanted in history.items():
            np.testing.assert_allclose(first[name][1][key], wanted, rtol=2e-5, err_msg=f"{name} {key}")
        for other in others:
            assert same_weights(other[name][0], first[name][0])
            np.testing.assert_equal(other[name][1], first[name][1])


def test_ranks_compute_their_parts_of_random_graphs_as_the_interpreter_does_the_whole():
    done = job(2, "-m", "tests.distributed.partitions", os.environ.get("ADAMAS_TEST_SEEDS", "3:5"))
    assert done.returncode == 0, done.stderr


def test_with_no_launcher_a_distributed_fit_is_an_ordinary_one():
    assert ad.rank() == 0
    alone, ordinary = (fits.outcome("callbacks", "cpu", **own) for own in ({"distributed": True}, {}))
    assert same_weights(alone[0], ordinary[0])


LOCAL_STEPS = """
import numpy as np, adamas as ad
from tests.support.networks import identity, points
for rows, loss in [(45, "mse"), (37, lambda y, p: ((y - p) ** 2).sum() / y.size)]:
    model, (x, _) = identity(4), points(rows)
    history = model.fit(x, x[:, ::-1], 6, 2, False, loss=loss, optimizer=ad.SGD(0.1, momentum=0.5),
                        shuffle=False, distributed=True, local_steps=3)
    np.savez(f"{rows} {ad.rank()}", *model.get_weights(), loss=history["loss"], steps=model._state.step)
for rows in (31, 37):
    model, (x, _) = identity(4), points(rows)
    optimizer = ad.SGD(0.1, momentum=0.5, gradient_accumulation_steps=3, use_ema=True, ema_momentum=0.5)
    model.fit(x, x[:, ::-1], 6, 2, False, loss="mse", optimizer=optimizer, distributed=True, local_steps=3)
    np.savez(f"groups {rows} {ad.rank()}", *model.get_weights())
"""


def test_local_steps_are_each_ranks_own_and_then_averaged_by_rows(tmp_path):
    done = job(3, "-c", LOCAL_STEPS, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for rows in (45, 37):
        weights, losses = local_steps_in_numpy(rows)
        for rank in range(3):
            found = np.load(tmp_path / f"{rows} {rank}.npz")
            np.testing.assert_allclose(np.vstack([found["arr_0"], found["arr_1"]]), weights, atol=1e-6)
            np.testing.assert_allclose(found["loss"], losses, rtol=1e-5)
            assert found["steps"] == 2 * -(-rows // 6)
    # SGD is linear in the gradient, so the average of one update on each rank is the whole group's update.
    for rows in (31, 37):
        model, (x, _) = identity(4), points(rows)
        optimizer = ad.SGD(0.1, momentum=0.5, use_ema=True, ema_momentum=0.5)
        model.fit(x, x[:, ::-1], 18, 2, False, loss="mse", optimizer=optimizer)
        found = np.load(tmp_path / f"groups {rows} 2.npz")["arr_0"]
        np.testing.assert_allclose(found, model.get_weights()[0], atol=1e-6)


def local_steps_in_numpy(rows):
    x = points(rows)[0].astype(float)
    y, x = x[:, ::-1], np.column_stack([x, np.ones(rows)])
    state, losses = np.array([np.eye(5, 4), np.zeros((5, 4))]), []
    for _ in range(2):
        losses.append(0)
        for start in range(0, rows, 18):
            stop, total = min(start + 18, rows), 0
            for rank in range(3):
                (weights, velocity), seen = state, 0
                for first in range(start + 2 * rank, stop, 6):
                    errors = x[first : first + 2] @ weights - y[first : first + 2]
                    velocity = 0.5 * velocity - 0.1 * 2 * x[first : first + 2].T @ errors / errors.size
                    weights, seen = weights + velocity, seen + len(errors)
                    losses[-1] += np.square(errors).mean(axis=1).sum() / rows
                total = total + seen * np.array([weights, velocity])
            state = total / (stop - start)
    return state[0], losses
