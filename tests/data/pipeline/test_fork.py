import os
import subprocess
import sys

import pytest

from tests.conftest import missing

SCRIPT = """
import multiprocessing, os, signal, sys
import numpy as np
import adamas as ad
from adamas import data

TABLE = {"a": [1.0, 3.0], "y": [0.5, 1.5]}

def in_child(name, call):
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            call()
            print(name, "works", flush=True)
        except ad.AdamasError as error:
            print(name, "says spawn" if "spawn" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

def predict(model):
    return model.predict({"a": 2.5}).tolist()

if __name__ == "__main__":
    declared = data.Pipeline([data.Derive("a", "a * 2"), data.Standardize()], target="y")
    in_child("first use", lambda: declared.fit(TABLE))
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1)], seed=0)
    model.pipeline = pipeline = declared.fit(TABLE)
    answer, path, lazy = predict(model), sys.argv[1], data.read_table(TABLE)
    statistics = declared.measure(TABLE)
    in_child("arrays", lambda: model.predict(np.ones((1, 1))))
    for name, call in {
        "predict": lambda: predict(model),
        "predict_table": lambda: model.predict_table(lazy),
        "evaluate": lambda: model.evaluate(path, loss="mse"),
        "fit": lambda: model.fit(lazy, loss="mse", verbose=False),
        "Pipeline.fit": lambda: declared.fit(lazy),
        "statistics": lambda: declared.fit(statistics + statistics),
        "transform": lambda: pipeline.transform(lazy),
        "read_table": lambda: data.read_table(path),
        "split": lambda: data.split(lazy, 0.5),
        "folds": lambda: data.folds(lazy, 2, id="a"),
        "prepare": lambda: data.prepare(lazy, path + ".shards", pipeline=pipeline),
    }.items():
        in_child(name, call)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print("spawned", "works" if pool.apply(predict, [model]) == answer else "differs")
"""


@pytest.mark.slow
def test_a_forked_child_answers_or_explains_and_a_spawned_worker_answers(tmp_path):
    if not hasattr(os, "fork"):
        missing("fork")
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "rows.csv").write_text("a,y\n1,0.5\n3,1.5\n")
    command = [sys.executable, "-W", "ignore", tmp_path / "script.py", tmp_path / "rows.csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    lines = done.stdout.splitlines()
    assert len(lines) == 14, done.stdout + done.stderr
    assert [line for line in lines if "says spawn" not in line] == [
        "first use works",
        "arrays works",
        "spawned works",
    ]
