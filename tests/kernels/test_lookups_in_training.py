"""Models whose embeddings are wide enough, and texts long enough, that repeated lookups are used once."""

import copy

import numpy as np
import pytest

import adamas as ad
from adamas.compiler.plan import launches
from tests.support.guarded import assert_close, interpreter_device, watched_device
from tests.support.internals import moved, training_programs

pytestmark = pytest.mark.slow

WORDS, LENGTH, ROWS = 700, 33, 9


def text_model(inputs, sparse):
    embedding = ad.Embedding(WORDS, 35, "random_normal", mask_zero=True, sparse_updates=sparse)
    texts, cell = [ad.Input((LENGTH,)) for _ in range(inputs)], ad.GRU(11)
    outputs = [cell(embedding(text)) for text in texts]
    return ad.Model(texts, sum(outputs[1:], outputs[0]), seed=0, device="cpu")


@pytest.mark.parametrize(
    ("inputs", "sparse", "optimizer", "merges"),
    [
        (1, True, ad.SGD(0.5, momentum=0.5, clipvalue=0.01), True),
        (1, True, ad.SGD(0.5, global_clipnorm=0.1), False),  # The norm reads each lookup's own part.
        (2, False, ad.SGD(0.5, clipnorm=0.1), True),
    ],
    ids=["sparse", "sparse with a norm", "shared"],
)
def test_padded_texts_train_as_in_the_interpreter(inputs, sparse, optimizer, merges):
    random, model = np.random.default_rng(0), text_model(inputs, sparse)
    lengths = np.linspace(0, LENGTH, ROWS)[:, None]
    x = [random.zipf(1.3, (ROWS, LENGTH)) % WORDS * (np.arange(LENGTH) < lengths) for _ in range(inputs)]
    y = random.normal(size=(ROWS, 11))
    ours, plain = (moved(copy.deepcopy(model), device) for device in (watched_device(), interpreter_device()))
    for each in (ours, plain):
        each.fit(x, y, 4, loss="mse", optimizer=optimizer, verbose=False)

    (program,) = training_programs(ours)
    anchors = {launch.kernel.anchor for launch in launches(program.plan.step)} - {None}
    assert {a.attrs["merged"] for a in anchors if "merged" in a.attrs} == {False, merges}
    for actual, expected in zip(ours.get_weights(), plain.get_weights(), strict=True):
        assert_close(actual, expected)
    np.testing.assert_array_equal(ours.predict([text[-1:] for text in x])[0], ours.predict(x)[-1])
