"""The classic Keras script for handwritten digits. Only its import of Keras is Adamas's."""

import argparse

from adamas import datasets, keras

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder with MNIST's files (default: the built-in sample)")
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--rows", type=int, help="use only this many rows, for a quick try")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

(x_train, y_train), (x_test, y_test) = datasets.load("mnist" if args.data else "mnist-sample", args.data)
x_train = x_train[: args.rows].astype("float32") / 255
x_test = x_test[: args.rows].astype("float32") / 255
y_train = keras.utils.to_categorical(y_train[: args.rows], 10)
y_test = keras.utils.to_categorical(y_test[: args.rows], 10)
keras.utils.set_random_seed(args.seed)

model = keras.models.Sequential()
model.add(keras.layers.Conv2D(32, kernel_size=(3, 3), activation="relu", input_shape=(28, 28, 1)))
model.add(keras.layers.Conv2D(64, (3, 3), activation="relu"))
model.add(keras.layers.MaxPooling2D(pool_size=(2, 2)))
model.add(keras.layers.Dropout(0.25))
model.add(keras.layers.Flatten())
model.add(keras.layers.Dense(128, activation="relu"))
model.add(keras.layers.Dropout(0.5))
model.add(keras.layers.Dense(10, activation="softmax"))

model.compile(
    loss=keras.losses.categorical_crossentropy,
    optimizer=keras.optimizers.Adam(learning_rate=0.001),
    metrics=["accuracy"],
)
model.fit(x_train, y_train, batch_size=128, epochs=args.epochs, verbose=2)
loss, accuracy = model.evaluate(x_test, y_test, verbose=0)
print(f"test loss {loss:.4f}, test accuracy {accuracy:.4f}")
