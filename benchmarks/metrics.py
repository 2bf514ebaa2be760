"""Times the classification metrics on a validation set of ImageNet's size.

Run `python -m benchmarks.metrics`. It scores 50,000 generated samples of 1,000 classes in batches,
once each: with only the metrics of every epoch (macro F1 and balanced accuracy), and with AUC and
mean average precision too. Both are compared with the time that scikit-learn takes for AUC and mean
average precision on all the scores at once, and the values must agree.
"""

import time

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.rounds import print_header, print_row
from mxtrain.job.communicator import SingleHost
from mxtrain.tasks.classify.metrics import ClassScorer

SAMPLES, CLASSES, BATCH = 50_000, 1000, 250

labels = np.arange(SAMPLES) * CLASSES // SAMPLES
flags = labels[:, None] == np.arange(CLASSES)
scores = np.random.default_rng(0).standard_normal(flags.shape, np.float32)
scores[flags] += 4  # an accuracy of about 0.76


def ours(ranks):
    scorer = ClassScorer(CLASSES, False, ranks=ranks)
    for rows in np.split(np.arange(SAMPLES), SAMPLES // BATCH):
        scorer.add({"label": labels[rows]}, scores[rows])
    found = scorer.metrics(SingleHost())
    return found.get("auc"), found.get("mean_average_precision")


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


_, counting = timed(lambda: ours(False))
found, ranking = timed(lambda: ours(True))
expected, direct = timed(
    lambda: (roc_auc_score(flags, scores), average_precision_score(flags, scores))
)
np.testing.assert_allclose(found, expected, rtol=1e-9)
print_header()
for what, seconds in (("Macro F1 and balanced accuracy", counting), ("With AUC and mAP", ranking)):
    ratio = seconds / direct
    print_row(f"{what}, s", f"{seconds:.2f}", f"{direct:.2f}", f"{ratio:.3f}", "< 1", ratio < 1)
