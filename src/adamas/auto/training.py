"""Training a suitable network on prepared rows, with a schedule that suits their number."""

import math
from typing import Any

import numpy as np

import adamas as ad
from adamas.auto.networks import HUGE_TABLE, SMALL_TABLE, build_model, is_image
from adamas.auto.resuming import EarlierRun
from adamas.auto.training_data import TrainingData
from adamas.data.pipeline.pipeline import core_of
from adamas.data.shards.shards import Shards
from adamas.training.reports.history import History

# It is steps that train, so a small table gets more epochs and more patience.
_MIN_EPOCHS, _MIN_STEPS = 60, 10_000
_MIN_PATIENCE_EPOCHS, _MIN_PATIENCE_STEPS = 6, 500
_STEPS_WORTH_SHOWING = 50


class AutoTrainer:
    """Builds a `model` for the data, or takes that of an `earlier` run, and fits and scores it."""

    def __init__(
        self, data: TrainingData, seed: int = 0, device: str = "auto", earlier: EarlierRun | None = None
    ) -> None:
        self._data, self._earlier = data, earlier
        self.model = (
            earlier.model.to(device) if earlier else build_model(data.pipeline, data.rows, seed, device)
        )

    def fit(
        self, epochs: int | None = None, batch_size: int | None = None, verbose: bool = False, **options: Any
    ) -> History:
        """Train until the validation loss stops falling, and keep the best epoch's weights.

        `verbose` shows each epoch, unless they are very short. The `options` go to `Model.fit`.
        """
        data, labels = self._data, self._data.pipeline.labels
        has_images = is_image(data.pipeline.shape)
        batch_size = batch_size or _batch_size(data.rows, has_images)
        steps = math.ceil(data.rows / batch_size)
        patience = max(_MIN_PATIENCE_EPOCHS, _MIN_PATIENCE_STEPS // steps)
        metrics = ["accuracy"] if labels else ["mae"]
        if labels and len(labels) == 2:
            metrics.append("roc_auc")
        callbacks = [
            ad.ReduceLROnPlateau(factor=0.3, patience=patience // 2),
            ad.EarlyStopping(patience=patience),
        ]
        return self.model.fit(
            data.train,
            batch_size=batch_size,
            epochs=epochs or max(_MIN_EPOCHS, _MIN_STEPS // steps),
            verbose=verbose and (steps >= _STEPS_WORTH_SHOWING or has_images),
            loss="cross_entropy" if labels else "mse",
            metrics=metrics,
            validation=data.validation,
            callbacks=callbacks,
            **options,
        )

    def validation_scores(self, history: History) -> dict[str, float]:
        """Return the best epoch's scores. For a quantity, they are the RMSE and the MAE in its own units."""
        best = best_epoch(history)
        results = {
            name.removeprefix("val_"): history[name][best] for name in history if name.startswith("val_")
        }
        return self._in_target_units(
            results, is_mae_scaled=bool(self._earlier and self._earlier.is_mae_scaled)
        )

    def test_scores(self, rows: Shards, **options: Any) -> dict[str, float]:
        """Return the same scores for other rows. The `options` go to `Model.evaluate`."""
        return self._in_target_units(self.model.evaluate(rows, **options), is_mae_scaled=False)

    def _in_target_units(self, results: dict[str, float], *, is_mae_scaled: bool) -> dict[str, float]:
        unit = core_of(self._data.pipeline).target_unit
        if unit is None:
            return results
        mae = results["mae"] * unit if is_mae_scaled else results["mae"]
        return {"rmse": math.sqrt(abs(results["loss"])) * unit, "mae": mae}


def best_epoch(history: History) -> int:
    """Return the index of the epoch with the least validation loss."""
    return int(np.argmin(history["val_loss"]))


def _batch_size(rows: int, has_images: bool) -> int:
    if has_images or rows < SMALL_TABLE:
        return 32
    return 128 if rows < HUGE_TABLE else 512
