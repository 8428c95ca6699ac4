"""Seeded random networks that mix views, broadcasting, reductions, loops over time and shared weights."""

from contextlib import suppress

import numpy as np

import adamas as ad
from adamas import ops
from adamas.graph.value import name_of

TOKENS = 7
_LENGTHS = (1, 2, 3, 4, 5, 8, 16)
_MOST_ELEMENTS = 600


class _Weighted(ad.Layer):
    """`function(x, weight)`."""

    def __init__(self, shape, function):
        super().__init__()
        self.shape, self.function = shape, function

    def build(self, x, scope):
        return self.function(x, scope.weight("weight", self.shape, "random_normal") + 0.5)


class _Grower:
    """Each `step_` makes a value from an earlier one, or raises AdamasError if it does not fit."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.time, self.layers = self.pick(_LENGTHS), []
        self.inputs = [ad.Input((self.time, self.pick(_LENGTHS))), ad.Input((self.time,))]
        sparse, masked = self.coin(), self.coin()
        self.embedding = ad.Embedding(
            TOKENS, self.pick(_LENGTHS), "glorot_normal", mask_zero=masked, sparse_updates=sparse
        )
        self.values = [ad.Dense(self.pick(_LENGTHS))(self.inputs[0]), self.embedding(self.inputs[1])]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def coin(self):
        return bool(self.random.integers(2))

    def axis(self, x):
        return self.pick(range(1, len(x.shape)))

    def kept(self, layer):
        self.layers.append(layer)
        return layer

    def grow(self, count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.values) < count:
            with suppress(ad.AdamasError):
                value = self.pick(steps)(self.pick(self.values[-3:] if self.coin() else self.values))
                if len(value.shape) > 1 and value.size <= _MOST_ELEMENTS:
                    self.values.append(value)

    def step_slice(self, x):
        axis = self.axis(x)
        start, stop = (self.pick([None, *range(-x.shape[axis], x.shape[axis])]) for _ in range(2))
        return x[(*[slice(None)] * axis, slice(start, stop, self.pick([1, 1, 2, -1, -3])))]

    def step_own_mirror(self, x):
        return x * ops.tanh(x[(*[slice(None)] * self.axis(x), slice(None, None, -1))])

    def step_transpose(self, x):
        return ops.transpose(x, [0, *self.random.permutation(range(1, len(x.shape)))])

    def step_reshape(self, x):
        return ops.reshape(x, (-1, *(self.pick(_LENGTHS[:4]) for _ in range(self.pick([0, 1, 2]))), -1))

    def step_pad(self, x):
        return ops.pad(x, [(0, 0), *((self.pick([0, 0, 1, 4]), self.pick([0, 0, 2])) for _ in x.shape[1:])])

    def step_concatenate(self, x):
        return ad.Concatenate(self.axis(x))([x, *(self.pick([x, *self.values]) for _ in range(2))])

    def step_reduce(self, x):
        reduced = self.pick([ops.sum, ops.mean])(x, self.axis(x), keepdims=self.coin())
        return x - reduced if self.coin() else reduced

    def step_activate(self, x):
        return self.pick([ops.tanh, ops.silu, ops.softplus, ops.gelu, ops.softmax])(x)

    def step_merge(self, x):
        return self.pick([ad.Add, ad.Multiply])()([x, ops.tanh(self.pick(self.values))])

    def step_view_a_weight(self, x):
        width = x.shape[-1]
        shape, function = self.pick(
            [
                ((width,), lambda x, w: x * w + w[::-1]),
                ((width + 1,), lambda x, w: x * w[1:] - ops.tanh(w)[:-1]),
                ((width, width), lambda x, w: ops.tanh(x @ (w - 0.5)) @ ops.transpose(w) / width),
                ((width, width), lambda x, w: x @ (w * ops.transpose(w)) / width + w[0]),
                ((width, 2), lambda x, w: x * ops.mean(w, 1) + ops.mean(w * w)),
                (
                    (width,),
                    lambda x, w: x * ops.concatenate([w, w])[1 : width + 1] + ops.pad(w, [(1, 0)])[:-1],
                ),
                ((), lambda x, w: x * w),
            ]
        )
        return self.kept(_Weighted(shape, function))(x)

    def step_embed(self, x):
        return self.embedding(self.inputs[1][:, :: self.pick([-1, 1, 2])])

    def step_dense(self, x):
        return self.kept(ad.Dense(self.pick(_LENGTHS), self.pick([None, "tanh"])))(x)

    def step_convolve(self, x):
        options = {
            "strides": self.pick([1, 2]),
            "padding": self.pick(["valid", "same"]),
            "activation": "tanh",
        }
        if len(x.shape) == 4 and self.coin():
            return self.kept(ad.DepthwiseConv2D(2, depth_multiplier=self.pick([1, 2]), **options))(x)
        kind = ad.Conv2D if len(x.shape) == 4 else ad.Conv1D
        return self.kept(kind(4, self.pick([1, 2, 3]), groups=self.pick([1, 2]), **options))(x)

    def step_pool(self, x):
        return self.pick([ad.AveragePooling1D, ad.AveragePooling2D, ad.GlobalAveragePooling1D])()(x)

    def step_normalize(self, x):
        return self.kept(self.pick([ad.BatchNormalization, ad.LayerNormalization])(epsilon=0.3))(x)

    def step_randomize(self, x):
        return self.pick([ad.Dropout(0.3), ad.GaussianDropout(0.2), ad.RandomFlip()])(x)

    def step_share(self, x):
        return self.pick(self.layers)(x) if self.layers else x

    def step_recur(self, x):
        kind, units = self.pick([ad.SimpleRNN, ad.GRU, ad.LSTM]), self.pick(_LENGTHS)
        options = {"reset_after": self.coin()} if kind is ad.GRU else {}
        options |= {name: self.pick([0, 0, 0.25]) for name in ("dropout", "recurrent_dropout")}
        options |= {"use_bias": self.coin(), "return_sequences": self.coin()}
        if self.pick([True, False, False]):
            return self.kept(ad.Bidirectional(kind(units, **options), self.pick(["concat", "mul"])))(x)
        first = [ad.Dense(units)(ad.Flatten()(self.pick(self.values)))] * (1 + (kind is ad.LSTM))
        layer = kind(units, go_backwards=self.coin(), return_state=True, **options)
        return self.pick(layer(x, first if self.coin() else None))

    step_recur_again = step_recur


def random_network(seed):
    """Return a random model on the CPU, and data for it."""
    grower = _Grower(seed)
    while True:
        grower.grow(grower.pick(range(5, 12)))
        ends = [ops.mean(ad.Flatten()(value), -1, keepdims=True) for value in grower.values[:-1]]
        outputs = [grower.values[-1], ops.tanh(ops.concatenate(ends, 1))]
        with suppress(ad.AdamasError):  # A layer may have been shared by shapes that need other weights.
            model = ad.Model(grower.inputs, outputs, seed=seed, device="cpu")
            break
        del grower.values[2:]
    rows, random = grower.pick([5, 7, 19]), grower.random
    x = [
        random.normal(size=(rows, *grower.inputs[0].shape[1:])),
        random.integers(TOKENS, size=(rows, grower.time)),
    ]
    return model, x, [random.normal(size=(rows, *output.shape[1:])) for output in outputs]


def weights_by_name(model):
    """Return the weights in float64, under the names that they have in the network's graph."""
    contents = model._state.contents()
    pairs = zip(contents.network.weights, contents.weights, strict=True)
    return {name_of(weight.value): array.astype(float) for weight, array in pairs}
