"""Small models that any version of Keras can build. Each function gives one, and inputs for it."""

import numpy as np


def numbers(*shape):
    return np.random.default_rng(shape).normal(size=(3, *shape)).astype(np.float32)


TOKENS = np.array([[3, 1, 4, 1, 5], [0, 0, 2, 6, 0], [5, 0, 3, 0, 0]], np.int32)


def scrambled(model):
    """No two weights are alike, so that none can stand in for another."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        name, shape = weight.name.rpartition("/")[2], tuple(weight.shape)
        if "variance" in name:
            weight.assign(random.uniform(0.5, 1.5, shape).astype(np.float32))
        elif "count" not in name:
            spread = min(0.6, 1.2 / np.sqrt(np.prod(shape[:-1])))
            weight.assign(random.normal(0, spread, shape).astype(np.float32))
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def image(keras):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((9, 7, 3), name="picture"),
            layers.Rescaling(0.5, 0.1),
            layers.Conv2D(4, (3, 2), padding="same", activation="hard_sigmoid", name="first"),
            layers.BatchNormalization(momentum=0.9, name="norm"),
            layers.LeakyReLU(0.1),
            layers.MaxPooling2D((2, 3), padding="same"),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(3, "softmax", name="classes"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, [numbers(9, 7, 3)]


def nested(keras):
    """With weights of one shape, partly frozen, which HDF5 files list in another order."""
    layers = keras.layers
    x = keras.Input((3,))
    deep = keras.Sequential([layers.Dense(3, trainable=False, name="still"), layers.Dense(3, "tanh")])
    normal = layers.BatchNormalization()(x)
    inner = keras.Model(x, [deep(normal), layers.Dense(3)(normal)], name="inner")
    base = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), layers.Dense(3)], name="base")
    base.trainable = False
    right, left = keras.Input((3,), name="right"), keras.Input((3,), name="left")
    shared = layers.Dense(3, name="shared")
    (a, b), (c, _) = inner(shared(left)), inner(shared(shared(right)))
    total = layers.Subtract(name="total")([a, base(c)])
    model = keras.Model([right, left], [total, layers.Dense(1, "sigmoid", name="chance")(b)])
    model.compile(
        "sgd",
        {"total": keras.losses.Huber(), "chance": keras.losses.BinaryCrossentropy(label_smoothing=0.1)},
        loss_weights={"total": 0.5, "chance": 2.0},
        metrics={"total": ["mae"], "chance": [keras.metrics.AUC(), "accuracy"]},
    )
    return model, [numbers(3), numbers(3)[::-1] * 2]


def sequences(keras):
    layers = keras.layers
    tokens, start = keras.Input((None,), dtype="int32"), keras.Input((2,))
    words = layers.Embedding(7, 2, mask_zero=True)(tokens)
    both = layers.Bidirectional(layers.GRU(2, return_sequences=True, reset_after=False))(words)
    steps, state, carry = layers.LSTM(2, return_sequences=True, return_state=True)(
        both, initial_state=[start, start]
    )
    last = layers.GRU(2, go_backwards=True)(layers.Add()([steps, words]), initial_state=carry)
    outputs = [
        layers.TimeDistributed(layers.Dense(2))(steps),
        layers.Concatenate()([state, last, layers.GlobalAveragePooling1D()(steps)]),
        layers.GlobalMaxPooling1D()(layers.Conv1D(2, 2)(words)),
        layers.GRU(2, return_sequences=True)(words, initial_state=start, mask=tokens > 1),
        layers.SimpleRNN(2)(words, initial_state=start, mask=tokens > 4),
    ]
    return keras.Model([tokens, start], outputs), [TOKENS, numbers(2)]


def arithmetic(keras):
    x = keras.Input((4, 3))
    y = keras.layers.Dense(3)(x)
    z = (2 - x * y + 1.5) / (abs(y) + 1) - y**2 * np.float32([1, 2, 3])
    return keras.Model(x, [z[:, 1:, ::2], -z[:, :, 0]]), [numbers(4, 3)]


def _side_by_side(keras, shape, layers):
    x = keras.Input(shape)
    return keras.Model(x, [layer(x) for layer in layers]), [2 * numbers(*shape)]


def planes(keras):
    layers = keras.layers
    return _side_by_side(
        keras,
        (5, 6, 4),
        [
            layers.Conv2D(4, 2, dilation_rate=2, groups=2, use_bias=False),
            layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2),
            layers.SeparableConv2D(3, (2, 3), depth_multiplier=2, activation="relu"),
            layers.Conv2DTranspose(3, (3, 4), 2, "same"),
            layers.Conv2DTranspose(2, (3, 2), (2, 3)),
            layers.AveragePooling2D(2, 1),
            layers.GlobalAveragePooling2D(keepdims=True),
            layers.GlobalMaxPooling2D(),
            layers.ZeroPadding2D(((1, 0), (2, 3))),
            layers.Cropping2D(((1, 0), (2, 1))),
            layers.UpSampling2D((2, 3)),
            layers.UpSampling2D((3, 2), interpolation="bilinear"),
            layers.PReLU(shared_axes=[1, 2]),
            layers.BatchNormalization(axis=1, scale=False),
            layers.LayerNormalization(axis=[1, 3]),
            layers.Softmax(axis=[1, 2]),
            layers.Permute((2, 3, 1)),
            layers.SpatialDropout2D(0.5),
            layers.RandomFlip(),
            layers.RandomTranslation(0.1, 0.2),
            layers.Rescaling([1.0, 2.0, 3.0, 4.0]),
            layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True),
            layers.TimeDistributed(keras.Sequential([layers.LayerNormalization(axis=1), layers.Flatten()])),
        ],
    )


def lines(keras):
    layers = keras.layers
    return _side_by_side(
        keras,
        (6, 3),
        [
            layers.Conv1D(2, 3, padding="causal", dilation_rate=2),
            layers.DepthwiseConv1D(2),
            layers.SeparableConv1D(2, 3, 2, "same"),
            layers.Conv1DTranspose(2, 3, 2),
            layers.MaxPooling1D(3, 2),
            layers.AveragePooling1D(2),
            layers.ZeroPadding1D((2, 1)),
            layers.Cropping1D((0, 2)),
            layers.UpSampling1D(3),
            layers.Reshape((2, -1)),
            layers.Normalization(),
            layers.Normalization(axis=None, mean=2.0, variance=3.0),
            layers.UnitNormalization(),
            layers.Softmax(axis=1),
            layers.PReLU(),
            layers.GaussianNoise(1.0),
            layers.GaussianDropout(0.5),
            layers.SpatialDropout1D(0.5),
            layers.Identity(),
            layers.SimpleRNN(2, "relu", go_backwards=True, return_sequences=True),
            layers.Bidirectional(layers.LSTM(2), "ave", backward_layer=layers.GRU(2, go_backwards=True)),
            keras.Sequential([layers.Flatten(), layers.RepeatVector(2)]),
        ],
    )


def activations(keras):
    layers = keras.layers
    names = ["relu", "tanh", "sigmoid", "elu", "gelu", "swish", "softplus", "softmax"]
    names += ["selu", "softsign", "hard_sigmoid", "mish"]
    return _side_by_side(
        keras,
        (12,),
        [
            *map(layers.Activation, names),
            layers.ReLU(6.0),
            layers.ReLU(2.0, 0.1, 0.5),
            layers.ELU(0.7),
            layers.Dense(4, "exponential"),
        ],
    )


def merges(keras):
    layers = keras.layers
    a, b, v = keras.Input((4, 3)), keras.Input((4, 3)), keras.Input((3,))
    outputs = [
        *(
            merge()([a, b, v])
            for merge in (layers.Add, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum)
        ),
        layers.Concatenate(1)([a, b]),
        layers.Dot(1)([a, b]),
        layers.Dot((2, 1), normalize=True)([a, v]),
        layers.Dot(-1)([v, v]),
    ]
    return keras.Model([a, b, v], outputs), [numbers(4, 3), numbers(4, 3)[::-1] + 1, numbers(3)]


def masks(keras):
    """Whether a mask gets through a layer shows in a mean over the real steps."""
    layers = keras.layers
    first, second, plain = keras.Input((5,), dtype="int32"), keras.Input((5, 2)), keras.Input((5, 2))
    a, b = layers.Embedding(7, 2, mask_zero=True)(first), layers.Masking(9.0)(second)
    merged = (layers.Add, layers.Multiply, layers.Maximum, layers.Concatenate)
    passed = [
        *(merge()([a, other]) for merge in merged for other in (b, plain)),
        layers.Concatenate(1)([a, b]),
        layers.Identity()(a),
        layers.UnitNormalization()(a),
        a + b,
        layers.Rescaling(2.0)(a),
        layers.Normalization(None, mean=1.0, variance=2.0)(a),
        layers.LayerNormalization(epsilon=0.1)(a),
        layers.BatchNormalization()(a),
        layers.Reshape((5, 2))(a),
        layers.ZeroPadding1D()(a),
        layers.TimeDistributed(layers.Dense(2))(a),
        layers.SimpleRNN(2, go_backwards=True, return_sequences=True)(b),
        keras.Sequential([keras.Input((5, 2)), layers.Dense(2), layers.Dropout(0.1)])(b),
    ]
    gaps = numbers(5, 2)
    gaps[:, 1] = gaps[0, 3] = 9
    outputs = [layers.GlobalAveragePooling1D()(each) for each in passed]
    return keras.Model([first, second, plain], outputs), [TOKENS, gaps, numbers(5, 2)[::-1] + 1]


def tied(keras):
    """One layer in two models."""
    layers = keras.layers
    shared, x = layers.Dense(3, name="shared"), keras.Input((3,))
    one, other = (keras.Sequential([keras.Input((3,)), shared, layers.Dense(3)]) for _ in range(2))
    return keras.Model(x, other(one(x))), [numbers(3)]


def predictions(model, inputs):
    inputs = [np.ascontiguousarray(x) for x in inputs]
    outputs = model.predict(inputs if len(inputs) > 1 else inputs[0], verbose=0)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


MODELS = [image, nested, sequences, arithmetic, planes, lines, activations, merges, masks, tied]
