import numpy as np
import pytest

from adamas import AdamasError, keras
from keras_adamas import GradientTape
from tests.keras_backend.training.linear import (
    RATE,
    X,
    Y,
    assert_kernel,
    batches,
    dense,
    fit,
    linear,
    trained,
)


class TwoPlayers(keras.Model):
    """It has no `call`, and its layers and optimizers are built by its first step."""

    def __init__(self):
        super().__init__()
        self.players = [dense(), dense()]
        self.optimizers = [keras.optimizers.SGD(RATE), keras.optimizers.SGD(RATE * 2)]

    def train_step(self, data):
        x, y = data
        for player, optimizer in zip(self.players, self.optimizers, strict=True):
            with GradientTape() as tape:
                loss = keras.ops.mean((player(x) - y) ** 2)
            optimizer.apply(tape.gradient(loss, player.trainable_weights), player.trainable_weights)
        return {"last_loss": loss, "rows": len(x)}


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_step_may_have_several_optimizers(run_eagerly):
    model = TwoPlayers()
    model.compile(run_eagerly=run_eagerly)
    history = fit(model, X[:8], Y[:8])
    for player, rate in zip(model.players, (RATE, RATE * 2), strict=True):
        assert_kernel(player, trained(batches()[:2], rate=rate)[0])
    last_loss = trained(batches()[1:2], trained(batches()[:1], rate=RATE * 2)[0])[1]
    assert history == {"last_loss": pytest.approx([last_loss], rel=1e-5), "rows": [4]}
    assert [int(optimizer.iterations) for optimizer in model.optimizers] == [2, 2]


def test_a_step_may_take_gradients_with_keras_ops_grad():
    class WithGrad(keras.Model):
        def train_step(self, data):
            def loss(weights):
                return keras.ops.mean((self.stateless_call(weights, [], data[0])[0] - data[1]) ** 2)

            self.optimizer.apply(keras.ops.grad(loss)(self.trainable_weights), self.trainable_weights)
            return {}

    model = linear(WithGrad)
    fit(model, X[:8], Y[:8])
    assert_kernel(model, trained(batches()[:2])[0])


class ForJax(keras.Model):
    def train_step(self, state, data):
        return {}, state


class ForPyTorch(keras.Model):
    def train_step(self, data):
        self.compute_loss(y=data[1], y_pred=self(data[0])).backward()


class ForTensorFlow(keras.Model):
    def train_step(self, data):
        with tf.GradientTape():  # noqa: F821
            pass


@pytest.mark.parametrize("kind", [ForJax, ForPyTorch, ForTensorFlow])
def test_a_step_for_another_back_end_is_told_what_to_change(kind):
    with pytest.raises(AdamasError, match=f"(?is)written for {kind.__name__[3:]}.*import GradientTape"):
        fit(linear(kind))


class Branching(keras.Model):
    def train_step(self, data):
        return super().train_step(data) if np.sum(data[1]) < 100 else {}


def test_a_step_that_needs_numbers_runs_eagerly_only_if_allowed():
    with pytest.raises(AdamasError, match="run_eagerly=True"):
        fit(linear(Branching))
    model = linear(Branching, jit_compile=False)
    with pytest.warns(RuntimeWarning, match="runs eagerly"):
        fit(model)
    assert_kernel(model, trained(batches())[0])
