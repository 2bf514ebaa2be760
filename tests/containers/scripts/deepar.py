"""DeepAR on hourly data, as it was written for GluonTS 0.8 and 0.13."""

import argparse
import json
import os
from pathlib import Path

import gluonts
import mxnet as mx
import numpy as np
import pandas as pd
from gluonts.dataset.common import ListDataset
from gluonts.evaluation import Evaluator
from gluonts.evaluation.backtest import make_evaluation_predictions
from gluonts.model.predictor import Predictor
from gluonts.mx.trainer import Trainer

if gluonts.__version__.startswith("0.8"):
    from gluonts.model.deepar import DeepAREstimator
else:
    from gluonts.mx import DeepAREstimator


def hourly(start, values):
    return ListDataset([{"start": start, "target": values}], freq="H")


def model_fn(model_dir):
    return Predictor.deserialize(Path(model_dir))


def transform_fn(predictor, body, content_type, accept):
    (forecast,) = predictor.predict(hourly(**json.loads(body)))
    answer = {"start": str(forecast.start_date)[:16], "median": forecast.quantile(0.5).tolist()}
    return json.dumps(answer), accept


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model-dir", default=os.environ["SM_MODEL_DIR"])
    args = parser.parse_args()
    mx.random.seed(0)
    np.random.seed(0)
    hours = pd.date_range("2021-01-01", periods=240, freq="H")
    data = hourly(pd.Timestamp("2021-01-01", freq="H"), 50 + np.random.randn(len(hours)))
    trainer = Trainer(epochs=2, num_batches_per_epoch=20, learning_rate=0.02)
    estimator = DeepAREstimator(
        freq="H", prediction_length=3, num_layers=1, num_cells=8, trainer=trainer
    )
    predictor = estimator.train(data)
    forecasts, series = make_evaluation_predictions(data, predictor, num_samples=20)
    print("MAPE:", Evaluator(num_workers=0)(series, forecasts)[0]["MAPE"])
    predictor.serialize(Path(args.model_dir))
