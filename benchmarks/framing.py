"""Compares whole photos with centre crops, by the accuracy of a linear head on DINOv2's features.

Run `python -m benchmarks.framing FOLDER...`, where each folder contains class folders of JPEGs. It
needs the published DINOv2-small weights, and downloads them if necessary. By default, up to 400
photos are drawn from each folder. Each is either scaled whole to 224 by 224 pixels, or resized to
256 and cropped to its centre. Each score is the mean of four rounds of 5-fold cross-validation of a
logistic regression with the recipe's penalty.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mxtrain.data.images.transforms import prepare_image
from mxtrain.job.communicator import SingleHost
from mxtrain.model.input import ModelInput
from mxtrain.networks.network import Network
from mxtrain.networks.pretrained import pretrained_weights
from mxtrain.networks.transfer import backbone_weights
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import BACKBONE

SHAPE = (3, 224, 224)
FRAMINGS = {
    "Centre": ModelInput(SHAPE, "uint8", resize=256),
    "Whole": ModelInput(SHAPE, "uint8", fit="whole"),
}


def backbone():
    with tempfile.TemporaryDirectory() as folder:
        saved = pretrained_weights(BACKBONE, Path(folder), SingleHost())
    symbol = TRANSFORMERS[BACKBONE].features(mx.sym.var("data"), SHAPE)
    weights = backbone_weights(saved, Network.of(BACKBONE, symbol), SHAPE)
    executor = symbol.simple_bind(mx.cpu(), "null", data=(1, *SHAPE))
    executor.copy_params_from({name: mx.nd.array(array) for name, array in weights.items()})
    scaling = TRANSFORMERS[BACKBONE].normalization
    mean, std = (np.reshape(each, (3, 1, 1)) for each in (scaling.mean, scaling.std))
    return lambda pixels: executor.forward(data=((pixels - mean) / std)[None])[0].asnumpy()[0]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.framing", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="folders of class folders of JPEGs")
    parser.add_argument("--photos", type=int, default=400, help="the most photos per folder")
    options, features = parser.parse_args(), backbone()
    print(f"| Photos | Count | {' | '.join(FRAMINGS)} |\n{'|---' * 4}|")
    for folder in options.folders:
        files = np.random.default_rng(0).permutation(sorted(folder.rglob("*.jpg")))[
            : options.photos
        ]
        labels, scores = [file.parent.name for file in files], []
        for framing in FRAMINGS.values():
            rows = [features(prepare_image(file.read_bytes(), framing)) for file in files]
            head = make_pipeline(StandardScaler(), LogisticRegression(C=1 / 30, max_iter=1000))
            folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
            scores.append(f"{cross_val_score(head, np.array(rows), labels, cv=folds).mean():.3f}")
        print(f"| {folder.name} | {len(files)} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
