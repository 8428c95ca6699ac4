"""Ranks compute what one process does."""

import pickle
import sys

import numpy as np
import pytest

import adamas as ad
from tests.distributed import fits
from tests.support.jobs import job
from tests.support.networks import points, same_weights

ON_A_GPU = ["convolutions", "batch_norm", "sequences", "large_matrices", "shards"]


def of_ranks(count, device, names, folder, **variables):
    done = job(count, "-m", "tests.distributed.fits", device, *names, cwd=folder, **variables)
    assert done.returncode == 0, done.stderr
    return [pickle.loads((folder / f"rank {rank}").read_bytes()) for rank in range(count)]


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("kind", ["cpu", "opencl"])
def test_ranks_end_with_one_ranks_weights_and_history(count, kind, request, tmp_path, monkeypatch):
    device, names = ("cpu", list(fits.FITS)) if kind == "cpu" else (request.getfixturevalue(kind), ON_A_GPU)
    monkeypatch.chdir(tmp_path)
    fits.with_small_windows(monkeypatch.setattr)
    ad.data.prepare([fits.weighted_points(3001)], "shards")
    first, *others = of_ranks(count, device, names, tmp_path)
    assert first["has common memory"] == (kind == "cpu" and sys.platform == "linux")
    for name in names:
        weights, history = fits.outcome(name, "cpu")
        for found, wanted in zip(first[name][0], weights, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=5e-6, err_msg=name)
        assert list(first[name][1]) == list(history)
        for key, wanted in history.items():
            np.testing.assert_allclose(first[name][1][key], wanted, rtol=2e-5, err_msg=f"{name} {key}")
        for other in others:
            assert same_weights(other[name][0], first[name][0])
            np.testing.assert_equal(other[name][1], first[name][1])


@pytest.mark.parametrize(("count", "apart"), [(3, "machines"), (2, "no room")])
def test_strips_are_right_where_ranks_have_no_memory_in_common(count, apart, tmp_path):
    each = of_ranks(count, "cpu", names := [fit.__name__ for fit in fits.IN_STRIPS], tmp_path, APART=apart)
    assert not any(own["has common memory"] for own in each)
    for name in names:
        for found, wanted in zip(each[-1][name][0], fits.outcome(name, "cpu")[0], strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=5e-6, err_msg=name)


@pytest.mark.parametrize("beside", ["cpu", "opencl"])
def test_large_matrices_are_right_on_ranks_of_two_threads_and_beside_a_gpu(beside, request, tmp_path):
    other = beside if beside == "cpu" else request.getfixturevalue(beside)
    weights, _ = fits.outcome("large_matrices", "cpu")
    for own in of_ranks(2, f"cpu,{other}", ["large_matrices"], tmp_path, ADAMAS_THREADS="2"):
        for found, wanted in zip(own["large_matrices"][0], weights, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=5e-6)


def test_with_no_launcher_a_distributed_fit_is_an_ordinary_one():
    assert ad.rank() == 0
    alone, ordinary = (fits.outcome("callbacks", "cpu", **own) for own in ({"distributed": True}, {}))
    assert same_weights(alone[0], ordinary[0])


LOCAL_STEPS = """
import numpy as np, adamas as ad
from tests.support.networks import identity, points
model, (x, _) = identity(4), points(ROWS)
history = model.fit(x, x[:, ::-1], 6, 2, False, loss="mse", optimizer=ad.SGD(0.1, momentum=0.5),
                    shuffle=False, distributed=True, local_steps=3)
np.savez(f"{ad.rank()}", *model.get_weights(), loss=history["loss"])
"""


@pytest.mark.parametrize("rows", [45, 37])
def test_local_steps_are_each_ranks_own_and_then_averaged_by_rows(rows, tmp_path):
    done = job(3, "-c", LOCAL_STEPS.replace("ROWS", str(rows)), cwd=tmp_path)
    assert done.returncode == 0, done.stderr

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
    for rank in range(3):
        found = np.load(tmp_path / f"{rank}.npz")
        np.testing.assert_allclose(np.vstack([found["arr_0"], found["arr_1"]]), state[0], atol=1e-6)
        np.testing.assert_allclose(found["loss"], losses, rtol=1e-5)
