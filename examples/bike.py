"""Forecasting the next hour's bicycle hires from the last 24 hours, compared with repeating the last hour."""

import warnings

import polars as pl
from common import parse_arguments, report

import adamas as ad
from adamas import data

args = parse_arguments(__doc__, "the UCI bike sharing series, as bike_hour.csv", epochs=15)
hours = data.read_table(args.data).slice(0, args.rows)
train, test = data.split(hours, 0.2, time="instant")

past = ["cnt", "hour_sin", "hour_cos", "workingday", "weathersit", "temp", "hum"]
steps = [
    data.Derive("hour_sin", "sin(hr * pi() / 12)"),
    data.Derive("hour_cos", "cos(hr * pi() / 12)"),
    data.Standardize(past),
    data.Window(past, 24, horizon=1, order="instant"),
]
pipeline = data.Pipeline(steps, target="cnt", inputs="window").fit(train)

layers = [ad.GRU(32), ad.Dense(1)]
model = ad.Sequential([ad.Input(pipeline.shape), *layers], seed=args.seed, device=args.device)
model.fit(train, pipeline=pipeline, loss="mse", optimizer=ad.Adam(3e-3), epochs=args.epochs)

# Predictions are in bicycles again. The first 24 hours have too little past to get one.
warnings.filterwarnings("ignore", "24 rows got no prediction", ad.DataWarning)
forecasts = (
    model.predict_table(test, keep="cnt").with_columns(last=pl.col("cnt").shift()).drop_nulls().collect()
)
report(
    {
        "mae": (forecasts["prediction"] - forecasts["cnt"]).abs().mean(),
        "mae_of_repeating": (forecasts["last"] - forecasts["cnt"]).abs().mean(),
    }
)
