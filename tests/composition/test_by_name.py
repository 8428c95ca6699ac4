"""Layers and weights by name: listing them, setting some, freezing some, and taking a part."""

import copy

import numpy as np
import polars as pl
import pytest

import adamas as ad
from tests.support.networks import points, same_weights

X, _ = points(32)
FIT = {"loss": "mse", "verbose": False}


def test_names_are_unique_and_a_part_answers_to_both_of_its_own(autoencoder):
    encoder, decoder, whole = autoencoder
    names = ["dense/kernel", "dense/bias", "decoder.dense/kernel", "decoder.dense/bias"]
    assert [weight.name for weight in whole.weights] == list(whole.named_weights) == names
    assert list(decoder.named_weights) == names[:2]
    for number, name in enumerate(["dense/bias", "decoder.dense/bias"], 1):
        decoder.set_weights({name: np.full(4, number)})
        assert (whole.get_weights()[3] == number).all()
    # A new layer gives way to the names of a base, and no later model makes an earlier one's names clash.
    headed, reverse = ad.Sequential([encoder, ad.Dense(1)]), ad.Sequential([decoder, encoder])
    assert headed.layer_names == ["encoder", "encoder.input", "dense", "dense_1"]
    for model in (whole, headed, reverse):
        assert len({weight.name for weight in model.weights}) == 4
        before = model.get_weights()
        model.set_weights({weight.name: weight + 1 for weight in model.weights})
        assert same_weights(model, [array + 1 for array in before])


def test_a_dictionary_sets_only_its_weights_and_all_or_none_of_them(autoencoder):
    whole = autoencoder[2]
    before, ones = whole.get_weights(), {"dense/bias": np.ones(3)}
    for wrong, message in [
        ({"dense/kernal": 0}, "no weight 'dense/kernal'.*Did you mean 'dense/kernel'"),
        ({"decoder.dense": 0}, "Did you mean 'decoder.dense/kernel' or 'decoder.dense/bias'"),
        ({0: 0}, "no weight 0"),
        ({"dense/kernel": np.ones((3, 4))}, r"dense/kernel must have shape \(4, 3\), but has \(3, 4\)"),
        ({"decoder.dense/bias": np.full(4, np.nan)}, "decoder.dense/bias holds a value that is not finite"),
    ]:
        with pytest.raises(ad.AdamasError, match=message):
            whole.set_weights(ones | wrong)
    assert same_weights(whole, before)
    whole.set_weights(ones)
    assert same_weights(whole, [before[0], np.ones(3), *before[2:]])


def test_summary_shows_nesting_and_counts_a_shared_weight_once(autoencoder):
    encoder, printed = autoencoder[0], []
    a, b = ad.Input((4,), name="a"), ad.Input((4,), name="b")
    scale = ad.Weight(1.0, name="scale", device="cpu")
    ad.Model([a, b], (encoder(a) - encoder(b)) * scale).summary(print_fn=printed.append)
    rows = [(line[:15].rstrip(), line.split()[-1]) for line in printed[0].splitlines()[4:]]
    first, second = ([("encoder", "0"), ("  encoder.input", "0"), ("  dense", n)] for n in ("15", "0"))
    assert rows == [*first, *second, ("scale", "1"), ("total", "16")]


@pytest.mark.slow
def test_freezing_belongs_to_the_weights_and_holds_a_bases_statistics(tmp_path):
    first = ad.Dense(3, name="first")
    layers = [first, ad.BatchNormalization(name="early"), ad.Dense(3), ad.BatchNormalization(name="late")]
    base = ad.Sequential([ad.Input((4,)), *layers], seed=0, device="cpu")
    outer = ad.Sequential([base, ad.Dense(4, name="head")], seed=0)

    def changed():
        before = outer.get_weights()
        outer.fit(X, X, **FIT)
        pairs = zip(outer.named_weights.items(), before, strict=True)
        return {name.split("/")[0] for (name, weight), old in pairs if (weight.numpy() != old).any()}

    base.freeze(up_to="early")
    assert changed() == {"dense", "late", "head"}
    assert len(outer.gradients(X, X)[1]) == 6
    outer.save(tmp_path / "outer")
    assert [w.trainable for w in ad.load(tmp_path / "outer").weights] == [w.trainable for w in outer.weights]
    outer.freeze(base)
    assert changed() == {"head"}
    with pytest.raises(ad.AdamasError, match="frozen"):
        base.fit(X, X[:, :3], **FIT)
    outer.unfreeze([first, "sequential.late"])
    assert [weight.name for weight in base.weights if weight.trainable][::2] == ["first/kernel", "late/gamma"]
    trainer = base.trainer(loss="mse")
    base.freeze()  # As Keras's old recipe for a GAN does to its discriminator.
    with pytest.raises(ad.AdamasError, match="all frozen"):
        trainer.step(X, X[:, :3])
    assert sum(weight.trainable for weight in ad.Sequential([base, ad.Dense(1)]).weights) == 2
    outer.unfreeze()
    assert changed() == {"first", "early", "dense", "late", "head"}
    with pytest.raises(ad.AdamasError, match=r"no layer 'erly'.*Did you mean 'early'"):
        outer.freeze(["first", "erly"])
    assert base.weights[0].trainable


def test_a_submodel_computes_a_part_and_trains_the_wholes_weights():
    a, b = ad.Input((4,), name="a"), ad.Input((2,), name="b")
    code = ad.Dense(3, "tanh", name="code")
    joined = ad.Concatenate(name="joined")([code(a), b])
    whole = ad.Model([a, b], ad.Dense(4, name="out")(joined), seed=0, device="cpu")
    encoder, rest = whole.submodel(code), whole.submodel(["out", "joined"], inputs=["code", "b"])
    assert encoder.weights + rest.weights == whole.weights
    before = whole.predict([X, X[:, :2]])
    encoder.fit(X, X[:, :3], **FIT)
    outputs, _ = rest.predict({"code": encoder.predict(X), "b": X[:, :2]})
    np.testing.assert_allclose(outputs, whole.predict([X, X[:, :2]]), atol=1e-6)
    assert (outputs != before).all()

    for arguments, message in [
        (("cod",), "no layer 'cod'.*Did you mean 'code'"),
        (("out", "code"), "depend on the input 'b'.*Add it to inputs"),
        (("code", ["a", "b"]), "No output depends on 'b'"),
        (("out", ["joined", "joined"]), "same value"),
        (([],), "at least one layer"),
        ((ad.Dense(1),), "not one of the layers"),
    ]:
        with pytest.raises(ad.AdamasError, match=message):
            whole.submodel(*arguments)


def test_a_submodel_keeps_the_masks_and_the_added_losses_of_its_own_layers():
    class Penalized(ad.Layer):
        def build(self, x, scope):
            scope.add_loss(scope.weight("cost", (), 5.0))
            return x

    layers = [ad.Masking(), ad.Dense(1, name="steps"), Penalized(), ad.GlobalMaxPooling1D()]
    whole = ad.Sequential([ad.Input((None, 1)), *layers], seed=0, device="cpu")
    x = np.array([[[1.0], [0.0]]])
    for name, loss in (("steps", 0), ("penalized", 5)):
        part = whole.submodel(name)
        targets = part.predict(x) + np.array([[[0], [100]]])
        assert part.evaluate(x, targets, loss="mse")["loss"] == loss
        assert len(part.weights) == 2 + bool(loss)


def test_a_new_head_may_be_a_model_and_a_base_may_be_composed(autoencoder):
    encoder, decoder, whole = autoencoder
    copied = whole.with_head([decoder], after="dense")
    assert copied.weights[2:] == decoder.weights
    assert copied.weights[0] is not encoder.weights[0]
    assert len({weight.name for weight in copied.weights}) == 4
    assert (copied.predict(X) == whole.predict(X)).all()


@pytest.mark.slow
def test_a_model_that_starts_with_anothers_inputs_takes_its_raw_rows_but_not_its_target(tmp_path):
    table = {"a": 100 * X[:, 0], "b": X[:, 1] + 7, "y": 50 * X[:, 2]}
    pipeline = ad.data.Pipeline([ad.data.Standardize(["a", "b", "y"])], target="y").fit(table)
    whole = ad.Sequential([ad.Input((2,)), ad.Dense(1, name="code"), ad.Dense(1)], seed=0, device="cpu")
    whole.fit(table, pipeline=pipeline, **FIT)
    rows, (kernel, bias, *_) = {"b": table["b"], "a": table["a"]}, whole.get_weights()
    expected = (X[:, :2] - X[:, :2].mean(0)) / X[:, :2].std(0) @ kernel + bias
    outer = ad.Sequential([whole.submodel("code"), ad.Rescaling(1)])
    outer.save(tmp_path / "outer")
    for model in (whole.submodel("code"), outer, ad.load(tmp_path / "outer")):
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-5)
    assert (whole.submodel("dense").predict(rows) == whole.predict(rows)).all()
    assert whole.submodel("dense", inputs="code").pipeline is None
    assert ad.Sequential([ad.Input((2,)), ad.Rescaling(2), whole]).pipeline is None
    with pytest.raises(ad.AdamasError, match="no target"):
        outer.fit(table, **FIT)
    outer.fit(table, pipeline=pipeline, validation=0.25, **FIT)
    assert (outer.pipeline.transform(table).collect() == pipeline.transform(table).collect()).to_numpy().all()


@pytest.mark.slow
def test_a_model_whose_first_weights_are_behind_anothers_pipeline_refuses_a_raw_table(tmp_path):
    table = pl.DataFrame({"a": 100 * X[:, 0], "b": X[:, 1] + 7, "y": X[:, 2]})
    rows, x = table.drop("y"), ad.Input((2,))
    pipeline = ad.data.Pipeline([ad.data.Standardize()], target="y").fit(table)
    encoder, head, other = (ad.Sequential([x, ad.Dense(units)], seed=0) for units in (2, 1, 1))
    whole = ad.Sequential([encoder, head])
    early_part = whole.submodel(encoder)
    whole.fit(table, pipeline=pipeline, **FIT)
    other.pipeline = ad.data.Pipeline([ad.data.MinMax()], target="y").fit(table)
    noisy = ad.Sequential([x, ad.Dropout(0.1), whole])
    noisy.save(tmp_path / "noisy")
    rows.write_csv(tmp_path / "rows.csv")
    models = [encoder, early_part, noisy, ad.load(tmp_path / "noisy"), copy.deepcopy(noisy)]
    for model in (*models, ad.Model(x, whole(x) + other(x)), whole.submodel([encoder, head])):
        for raw in (rows, tmp_path / "rows.csv"):
            with pytest.raises(ad.AdamasError, match="shares its first weights"):
                model.predict(raw)
    with pytest.raises(ad.AdamasError, match="use predict"):
        whole(rows)

    codes = encoder.predict(pipeline.arrays(table)[0])
    np.testing.assert_allclose(head.predict(pl.DataFrame(codes)), whole.predict(rows), atol=1e-6)
    noisy.pipeline = pipeline
    assert (noisy.predict(rows) == whole.predict(rows)).all()
