"""The base class of Keras's `Model`."""

from keras.src.trainers.trainer import BaseTrainer as KerasTrainer


class Trainer(KerasTrainer):
    pass
