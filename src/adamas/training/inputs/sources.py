"""The earlier interface, over the present one, until its callers have moved."""

# mypy: ignore-errors
from contextlib import ExitStack

from adamas.data.batch_share import Share
from adamas.process_group import SINGLE_PROCESS
from adamas.training.inputs import opening
from adamas.training.inputs.digests import Digester

Start = str


class Old:
    def __init__(self, feed=None, ranks=SINGLE_PROCESS, opener=None):
        self.feed, self.ranks, self.weigh = feed, ranks, opener

    def __getattr__(self, name):
        return getattr(self.feed, "spec" if name == "form" else name)

    def parts(self, shuffle, start, batch):
        return self.feed.epoch(shuffle, start, Share(batch, self.ranks.rank, self.ranks.count))

    def pieces(self):
        return self.feed.in_order(self.ranks.rank, self.ranks.count)

    def digests(self, quickly):
        return self.feed.digests(self.digester if quickly else Digester())

    def digest_for_validation(self, quickly):
        return self.feed.validation_digest(self.digester if quickly else Digester())


class Sources(ExitStack):
    def __init__(self, objective, preprocessing, negative, ranks=SINGLE_PROCESS, unreadable=None, **more):
        super().__init__()
        self.ranks = ranks
        self.settings = more | {"objective": objective, "preprocessing": preprocessing}
        self.settings |= {"negative_weights": negative, "unreadable": unreadable}

    def feed(self, x, y, weights):
        data = opening.open_evaluation_data(x, y, sample_weight=weights, **self.settings)
        return Old(self.enter_context(data))

    def for_training(self, x, y, weights, pipeline, epochs, *, start, base, **more):
        self.data = x, y
        self.settings |= more | {"sample_weight": weights, "pipeline": pipeline, "epochs": epochs}
        self.settings |= {"is_trained": start == "trained", "base_preprocessing": base}

    def with_validation(self, _, given, seed, epochs, resumed):
        def weigh(class_weight):
            import importlib

            inputs = importlib.import_module("adamas.distributed.inputs")
            more = {"coordinator": inputs.RankCoordinator(self.ranks)} if self.ranks.count > 1 else {}
            more |= {"class_weight": class_weight, "resumed_digest": resumed}
            data = self.enter_context(opening.open_training_data(*self.data, **more, **self.settings))
            feed.feed, held.feed, self.preprocessing = data.feed, data.validation_feed, data.preprocessing
            feed.digester = held.digester = inputs._QuickDigester(self.ranks)

        feed, held = Old(None, self.ranks, weigh), Old(None, self.ranks)
        return feed, None if given is None else held

    def by_place(self, class_weight, x):
        return class_weight
