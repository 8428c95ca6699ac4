"""What it means for models to share weights: in memory, in threads, on devices and in files."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file

import adamas as ad
from tests.support.networks import identity, points, same_weights

X, _ = points(32)
FIT = {"loss": "mse", "verbose": False}


def in_numpy(model, x):
    a, b, c, d = model.get_weights()
    return np.tanh(x @ a + b) @ c + d


def test_every_way_of_running_sees_a_change_through_any_model_at_once(autoencoder):
    encoder, decoder, whole = autoencoder
    compiled, trainer = ad.jit(lambda x: decoder(encoder(x))), ad.Trainer(decoder, ad.SGD(0.1))
    for change in [
        lambda: None,
        lambda: whole.fit(X, X, **FIT),
        lambda: encoder.trainer(loss="mse").step(X, X[:, :3]),
        ad.jit(lambda: trainer.minimize(whole(X).sum())),
        lambda: decoder.weights[0].assign(np.ones((3, 4))),
        lambda: ad.Sequential([whole, identity(4)]).set_weights({"dense/bias": np.ones(3)}),
    ]:
        change()
        for rows in (X[0], X):
            for outputs in (whole.predict(rows), decoder.predict(encoder.predict(rows)), compiled(rows)):
                np.testing.assert_allclose(outputs, in_numpy(whole, rows), rtol=1e-5, atol=1e-5)


def test_what_was_compiled_before_two_models_were_joined_follows_them():
    first, second = identity(), identity()
    trainers = [model.trainer(loss="mse", optimizer=ad.SGD(0.125)) for model in (first, second)]
    compiled, one = ad.jit(lambda x: second(first(x))), np.ones((1, 1))
    assert compiled(one) == 1
    assert [trainer.step(one, 3 * one) for trainer in trainers] == [4, 4]
    whole = ad.Sequential([first, second])
    assert [trainer.step(one, 3 * one) for trainer in trainers] == [1, 1]
    assert compiled(one) == whole.predict(one) == 1.75 * 2.5 + 0.75


def test_a_reader_of_the_whole_sees_one_version_of_both_parts():
    first, second, is_done = identity(), identity(), threading.Event()
    whole = ad.Sequential([first, second])

    def write():
        for factor in (2, 0.25) * 150:
            whole.set_weights([[[factor]], [0], [[1 / factor]], [0]])
        is_done.set()

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not is_done.is_set() and not writing.done():
            assert whole.predict(np.ones(1)) == 1
            assert (whole.predict(np.ones((300, 1))) == 1).all()
        writing.result()


def test_a_second_fit_on_shared_weights_is_refused_while_the_first_runs(autoencoder):
    encoder, _, whole = autoencoder

    class Meddling(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            with ThreadPoolExecutor(1) as pool, pytest.raises(ad.AdamasError, match="shares weights"):
                pool.submit(encoder.fit, X, X[:, :3], **FIT).result()
            assert (whole.submodel("encoder").predict(X) == encoder.predict(X)).all()

    whole.fit(X, X, callbacks=[Meddling()], **FIT)


def test_a_dropped_model_frees_its_own_weights_and_a_part_frees_the_rest(autoencoder):
    encoder = autoencoder[0]
    outer = ad.Sequential([encoder, ad.Dense(4)])
    outer.fit(X, X, **FIT)
    head, part = weakref.ref(outer.weights[2].memory), outer.submodel("encoder")
    del outer
    gc.collect()
    assert head() is None
    assert (part.predict(X) == encoder.predict(X)).all()


def test_rolling_back_restores_the_shared_weights_and_no_others(autoencoder):
    encoder, decoder, whole = autoencoder
    outer = ad.Sequential([encoder, ad.Dense(4)], seed=0)
    before, kept = whole.get_weights(), []
    with pytest.raises(ad.DivergenceError):
        outer.fit(X, X, epochs=9, optimizer=ad.SGD(1e20), **FIT)
    assert same_weights(whole, before)

    class Worsening(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["loss"] = epoch
            kept.append(encoder.get_weights())
            decoder.set_weights({"dense/bias": np.full(4, epoch)})

    outer.fit(
        X, X, epochs=3, optimizer="adam", callbacks=[Worsening(), ad.EarlyStopping("loss", patience=5)], **FIT
    )
    assert same_weights(whole, [*kept[0], before[2], np.full(4, 2)])


def test_a_layer_object_still_gives_each_model_its_own_weights_and_an_outer_fit_counts():
    layers = [ad.Input((4,)), ad.Dense(4, name="code")]
    trained, untrained = (ad.Sequential(layers, device="cpu") for _ in "ab")
    around_untrained = ad.Sequential([untrained, ad.ReLU()])
    ad.Sequential([trained, ad.ReLU()]).fit(X, X, **FIT)
    assert trained.predict(X[0]).shape == (4,)
    for use in (untrained.predict, around_untrained.predict, lambda _: untrained(layers[0])):
        with pytest.raises(ad.AdamasError, match=r"trained the layer 'code'.*submodel"):
            use(X[0])
    around_untrained.set_weights(trained.named_weights)
    assert (untrained.predict(X[0]) == trained.predict(X[0])).all()


def test_models_that_share_move_together_with_their_training_state(autoencoder, opencl):
    encoder, _, whole = autoencoder
    whole.fit(X, X, **FIT)
    stayed = copy.deepcopy(whole)
    encoder.to(opencl)
    assert {model.device for model in autoencoder} == {ad.Sequential([encoder]).device} == {opencl}
    for model in (whole, stayed):
        model.fit(X, X, **FIT)
    for rows in (X[0], X):
        np.testing.assert_allclose(whole.predict(rows), stayed.predict(rows), atol=1e-5)
    np.testing.assert_allclose(encoder.predict(X[0]), stayed.submodel("encoder").predict(X[0]), atol=1e-5)
    for layers, device in (([whole, stayed], "auto"), ([whole], "cpu")):
        with pytest.raises(ad.AdamasError, match=r"shared weight.*is on.*model\.to\("):
            ad.Sequential(layers, device=device)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_what_is_copied_together_shares_and_what_is_copied_apart_does_not(autoencoder, duplicate):
    encoder, _, whole = autoencoder
    gain = ad.Weight(2.0, device="cpu")
    outer = ad.Sequential([whole, ad.Lambda(lambda v: gain * v)])
    outer.freeze("decoder")
    new_encoder, new_outer, new_gain = duplicate((encoder, outer, gain))
    assert new_outer.weights[:2] + new_outer.weights[4:] == [*new_encoder.weights, new_gain]
    assert not {*new_outer.weights} & {*outer.weights, *duplicate(outer).weights, *copy.copy(outer).weights}
    assert [weight.name for weight in new_outer.weights] == list(outer.named_weights)
    for model in (outer, new_outer):
        model.fit(X, X, **FIT)
    assert same_weights(new_outer, outer)
    assert (new_encoder.predict(X[0]) == encoder.predict(X[0])).all()


def twice_over(seed=0):
    tower = ad.Sequential([ad.Input((4,)), ad.Dense(3, "tanh"), ad.Dropout(0.2)], seed=seed, device="cpu")
    tower.name = "tower"
    x = ad.Input((4,), name="x")
    return tower, ad.Model(x, ad.Dense(4, name="head")(tower(x) * tower(x[:, ::-1])), seed=seed, name="pair")


@pytest.mark.slow
def test_a_file_holds_each_weight_once_and_its_parts_share_again(tmp_path):
    tower, pair = twice_over()
    pair.save(tmp_path / "pair")
    assert load_file(tmp_path / "pair").keys() == pair.named_weights.keys()
    loaded = ad.load(tmp_path / "pair", "cpu")
    part = loaded.submodel("tower", inputs="tower.input")
    assert (loaded.name, part.weights) == ("pair", loaded.weights[:2])
    for model in (pair, loaded):
        model.fit(X, X, **FIT)
    assert (part.predict(X) == tower.predict(X)).all()
    assert (loaded.submodel("tower").predict(X) == tower.predict(X)).all()


def test_a_composed_fit_resumes_with_the_same_bits(tmp_path):
    (straight, whole), (_, interrupted), (resumed, again) = twice_over(), twice_over(), twice_over(seed=1)
    whole.fit(X, X, epochs=4, **FIT)
    interrupted.fit(X, X, epochs=2, checkpoint=tmp_path / "run", **FIT)
    again.fit(X, X, epochs=4, checkpoint=tmp_path / "run", resume=True, **FIT)
    assert same_weights(again, whole)
    assert same_weights(resumed, straight)


@pytest.mark.slow
def test_exports_hold_each_weight_once(tmp_path):
    import onnx
    import onnxruntime

    tower, pair = twice_over()
    tower.set_weights({"dense/kernel": np.full((4, 3), 0.40625)})
    pair.export(tmp_path / "pair.onnx")
    pair.export(tmp_path / "pair.c")
    assert [list(each.dims) for each in onnx.load(tmp_path / "pair.onnx").graph.initializer].count(
        [4, 3]
    ) == 1
    (outputs,) = onnxruntime.InferenceSession(tmp_path / "pair.onnx").run(None, {"x": X})
    np.testing.assert_allclose(outputs, pair.predict(X), atol=1e-5)
    assert (tmp_path / "pair.c").read_text().count("0x1.ap-2") == 12


@pytest.mark.slow
def test_a_fit_resumes_though_its_loss_mixes_rows_and_uses_a_new_weight_object(tmp_path):
    scales = [ad.Weight(2.0, device="cpu") for _ in range(3)]

    def train(scale, epochs, name):
        def loss(targets, outputs):
            return scale * (outputs - targets).std(axis=0)

        model = ad.Sequential([ad.Input((4,)), ad.Dense(4)], seed=0, device="cpu")
        return model.fit(X, X, epochs=epochs, loss=loss, checkpoint=tmp_path / name, resume=True)

    train(scales[0], 1, "run")
    assert train(scales[1], 2, "run") == train(scales[2], 2, "unbroken")
