"""Truncated backpropagation through time: an LSTM reads a book in short windows, and carries its state on.

Gradients reach back only to the start of a window, but the state remembers all that came before it.
"""

import numpy as np
import text
from common import parse_arguments, report

import adamas as ad
from adamas import ops

STREAMS, WINDOW, UNITS = 32, 16, 128


class Reader:
    def __init__(self, characters, seed=0, device="cpu"):
        window, state = ad.Input((WINDOW,)), [ad.Input((UNITS,)), ad.Input((UNITS,))]
        lstm = ad.LSTM(UNITS, return_sequences=True, return_state=True)
        sequence, *next_state = lstm(ad.Embedding(characters, 32)(window), initial_state=state)
        outputs = [ad.Dense(characters)(sequence), *next_state]
        self.model = ad.Model([window, *state], outputs, seed=seed, device=device)
        self.trainer = ad.Trainer(self.model, ad.Adam(0.005, global_clipnorm=1))
        self.state = [ad.Weight(np.zeros((STREAMS, UNITS)), False, device=self.model.device) for _ in state]

    def forget(self):
        for weight in self.state:
            weight.assign(np.zeros(weight.shape))

    @ad.jit
    def read(self, window, following, learns):
        """Predict the character after each one in a window of every stream, and return the loss."""
        logits, *next_state = self.model([window, *self.state])
        loss = -ops.take_along_axis(ops.log_softmax(logits), following[..., None], axis=-1).mean()
        if learns:
            self.trainer.minimize(loss)
        for weight, value in zip(self.state, next_state, strict=True):
            weight.assign(value)  # No gradient passes through an assignment, which is the truncation.
        return loss

    def read_all(self, book, *, learns=False, remembers=True):
        """Cut the text into streams, read them side by side from start to end, and return the mean loss."""
        streams, losses = book[: len(book) // STREAMS * STREAMS].reshape(STREAMS, -1), []
        for start in range(0, streams.shape[1] - WINDOW, WINDOW):
            if start == 0 or not remembers:
                self.forget()
            part = streams[:, start : start + WINDOW + 1]
            losses.append(self.read(part[:, :-1], part[:, 1:], learns))
        return np.mean(losses)


if __name__ == "__main__":
    args = parse_arguments(__doc__, text.BOOK, epochs=10)
    book, characters = text.characters(args.data)
    book = book[: args.rows]
    training, held_out = np.split(book, [len(book) * 9 // 10])
    reader = Reader(characters, args.seed, args.device)
    for epoch in range(1, args.epochs + 1):
        print(f"epoch {epoch}: loss {reader.read_all(training, learns=True):.4f}")
    report({"held_out_loss": reader.read_all(held_out)})
    report({"held_out_loss_without_memory": reader.read_all(held_out, remembers=False)})
