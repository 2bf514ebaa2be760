"""Gluon Datasets and DataIters as the data of `mxtrain.fit`."""

import random

import cv2
import numpy as np
import pytest

import mxtrain
from mxtrain.api.datasets import samples_and_labels
from mxtrain.runtime.mxnet_import import mx
from tests.support.fitting import StopAfter, fit
from tests.support.jobs import assert_identical
from tests.support.marks import mostly_slow

D, T = mx.gluon.data, mx.gluon.data.vision.transforms
PIXELS = np.random.default_rng(0).integers(0, 256, (21, 6, 6, 3)).astype(np.uint8)
LABELS = np.arange(21) % 3
RECIPE = {"epochs": 2, "batch_size": 8, "hidden_units": 4, "dropout": 0.2, "validation_folds": 0}


def images(transform=None):
    dataset = D.ArrayDataset(mx.nd.array(PIXELS, dtype="uint8"), LABELS)
    return dataset.transform_first(transform) if transform else dataset


class Downloaded(D.vision.MNIST):
    def _get_data(self):
        self._data, self._label = mx.nd.array(PIXELS, dtype="uint8"), LABELS.astype(np.int32)


FORMS = [
    images,
    lambda: Downloaded(root="."),
    lambda: images(lambda image: image),
    lambda: D.SimpleDataset(list(zip(PIXELS, mx.nd.array(LABELS), strict=True))),
    lambda: mx.io.NDArrayIter(PIXELS, LABELS, 5),
]


@pytest.fixture(scope="module")
def from_arrays(tmp_path_factory):
    pair = PIXELS, LABELS
    return fit("mlp", pair, tmp_path_factory.mktemp("arrays"), pair, random_flip=True, **RECIPE)


@pytest.mark.parametrize("form", mostly_slow(FORMS, quick={2, 4}))
def test_each_form_trains_as_its_arrays_do(tmp_path, from_arrays, form):
    result = fit("mlp", form(), tmp_path, form(), random_flip=True, **RECIPE)
    assert_identical(result.weights, from_arrays.weights)
    assert result.final == from_arrays.final


def test_an_iterator_gives_its_batch_size_and_not_its_shuffle(tmp_path):
    first, second = (mx.io.NDArrayIter(PIXELS, LABELS, 7, shuffle=True) for _ in range(2))
    second.reset()
    given = {"epochs": 2, "validation_folds": 0}
    whole = fit("mlp", first, tmp_path / "a", **given)
    fit("mlp", first, tmp_path / "b", callbacks=[StopAfter(2)], **given)
    assert_identical(fit("mlp", second, tmp_path / "b", **given).weights, whole.weights)
    assert whole.steps == 6


class Shuffling(mx.io.DataIter):
    """An iterator as users write them."""

    def __init__(self, noise=0, pads=True):
        super().__init__()
        self.provide_data, self.provide_label = [("x", (8, 6, 6, 3))], [("y", (8,))]
        self._noise, self._pads, self._random = noise, pads, np.random.default_rng()

    def reset(self):
        self._left = self._random.permutation(len(LABELS))

    def next(self):
        rows, self._left = self._left[:8], self._left[8:]
        if not len(rows):
            raise StopIteration
        pad, rows = 8 - len(rows), np.resize(rows, 8)
        pixels = mx.nd.array(PIXELS[rows] + self._noise * self._random.random())
        return mx.io.DataBatch([pixels], [mx.nd.array(LABELS[rows])], pad * self._pads)


def csv_iterator(folder, **given):
    np.savetxt(folder / "x.csv", PIXELS.reshape(len(PIXELS), -1), "%d", ",")
    np.savetxt(folder / "y.csv", LABELS, "%d")
    files = {"data_csv": str(folder / "x.csv"), "label_csv": str(folder / "y.csv")}
    return mx.io.CSVIter(**files, data_shape=(6, 6, 3), batch_size=8, **given)


def record_iterator(folder, rows=slice(None), **given):
    file = mx.recordio.MXRecordIO(path := str(folder / "images.rec"), "w")
    for index, (image, label) in enumerate(zip(PIXELS[rows], LABELS[rows], strict=True)):
        header = mx.recordio.IRHeader(0, float(label), index, 0)
        file.write(mx.recordio.pack_img(header, image[..., ::-1], 3, ".png"))
    file.close()
    return mx.io.ImageRecordIter(
        path_imgrec=path, data_shape=(3, 6, 6), **{"batch_size": 8} | given
    )


ITERATORS = [
    lambda folder: Shuffling(),
    csv_iterator,
    lambda folder: csv_iterator(folder, round_batch=False),
    lambda folder: record_iterator(folder, shuffle=True),
    lambda folder: mx.io.PrefetchingIter(record_iterator(folder, round_batch=False)),
]


@pytest.mark.parametrize("make", mostly_slow(ITERATORS, quick={0, 1}))
def test_any_iterator_gives_each_sample_once_in_an_order_of_its_own(tmp_path, make):
    def rows(pixels, labels):
        pixels = pixels if pixels.shape[-1] == 3 else pixels.transpose(0, 2, 3, 1)
        return np.column_stack([pixels.reshape(len(pixels), -1), labels]).tolist()

    iterator = make(tmp_path)
    first = rows(*samples_and_labels(iterator, "training", None, None))
    assert sorted(first) == sorted(rows(PIXELS, LABELS))
    list(iterator)  # which leaves MXNet's own in the middle of their next pass
    assert rows(*samples_and_labels(iterator, "training", None, None)) == first
    result = fit("mlp", iterator, tmp_path / "job", iterator, epochs=1)
    assert (result.steps, result.history[0]["samples"]) == (3, len(LABELS))


@pytest.mark.parametrize("batch_size", mostly_slow([2, 7, 8, 20], quick={2}))
@pytest.mark.parametrize("prefetch_buffer", [1, 4])
@pytest.mark.parametrize("round_batch", [False, True])
def test_a_last_batch_gives_only_its_samples(tmp_path, batch_size, prefetch_buffer, round_batch):
    given = {"prefetch_buffer": prefetch_buffer, "round_batch": round_batch, "shuffle": True}
    iterator = record_iterator(tmp_path, batch_size=batch_size, **given)
    pixels, labels = samples_and_labels(iterator, "training", None, None)
    found = zip(pixels.transpose(0, 2, 3, 1).tolist(), labels.tolist(), strict=True)
    assert sorted(found) == sorted(zip(PIXELS.tolist(), LABELS.tolist(), strict=True))


def test_a_last_sample_may_repeat_an_earlier_one(tmp_path):
    iterator = record_iterator(tmp_path, [*range(15), 7], round_batch=False)
    assert len(samples_and_labels(iterator, "training", None, None)[1]) == 16


def test_an_iterator_may_take_only_a_part_of_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("mxtrain.api.iterators.half_the_memory", lambda: 20_000)
    with pytest.raises(mxtrain.JobError, match="over a sixth of the memory or never ends"):
        fit("mlp", Shuffling(), tmp_path)


def test_random_transforms_follow_the_step(tmp_path):
    gluons, seen = T.Compose([T.RandomResizedCrop(4), T.RandomBrightness(0.5), T.ToTensor()]), []

    def transform(image):
        seen.append((random.random(), np.random.rand(), mx.nd.random.uniform().asscalar()))
        return gluons(image) + sum(seen[-1])

    state = random.getstate()
    whole = fit("mlp", images(transform), tmp_path / "a", **RECIPE)
    assert random.getstate() == state
    assert [len(set(draws)) for draws in zip(*seen[-48:], strict=True)] == [48] * 3
    fit("mlp", images(transform), tmp_path / "b", callbacks=[StopAfter(4)], **RECIPE)
    assert_identical(fit("mlp", images(transform), tmp_path / "b", **RECIPE).weights, whole.weights)


@pytest.mark.slow
def test_a_large_dataset_is_read_only_as_needed(tmp_path):
    read = []

    def sample(number):
        read.append(number)
        return np.full((3, 512, 512), number % 2, np.uint8)

    numbers = np.arange(100_000)  # 79 GB of samples
    dataset = D.ArrayDataset(numbers, numbers % 2).transform_first(sample)
    pooled = mx.sym.Pooling(mx.sym.var("data"), global_pool=True)
    symbol = mx.sym.FullyConnected(pooled, num_hidden=2)
    assert (
        fit(
            symbol, dataset, tmp_path, batch_size=2, validation_split=0, callbacks=[StopAfter(2)]
        ).step
        == 2
    )
    assert len(read) < 200


@pytest.mark.slow
def test_an_image_folder_dataset_trains_a_model_of_its_transformed_images(tmp_path):
    for index, label in enumerate(LABELS):
        (tmp_path / f"data/{label}").mkdir(parents=True, exist_ok=True)
        image = np.full((8 + index, 9, 3), 100 * label, np.uint8)
        cv2.imwrite(str(tmp_path / f"data/{label}/{index}.png"), image)
    folder = D.vision.ImageFolderDataset(str(tmp_path / "data"))
    with pytest.raises(mxtrain.JobError, match=r"sample 1, is uint8 of shape .* such as Resize"):
        fit("mlp", folder, tmp_path / "job")
    dataset = folder.transform_first(T.Compose([T.Resize(4), T.ToTensor()]))
    result = fit("mlp", dataset, tmp_path / "job", dataset, epochs=8, batch_size=8, report=True)
    assert result.final["validation_accuracy"] == 1
    assert (tmp_path / "job/output/data/report.html").exists()
    assert mxtrain.load(tmp_path / "job").predict(dataset[20][0]).argmax() == 2


@pytest.mark.parametrize(
    ("form", "given", "message"),
    [
        (lambda: D.DataLoader(images(), 4), {}, "DataLoader, .* Pass its Dataset instead"),
        (
            lambda: mx.io.NDArrayIter({"a": PIXELS, "b": PIXELS}, LABELS),
            {},
            "2 inputs, but a built-in network",
        ),
        (lambda: D.ArrayDataset(PIXELS, LABELS, LABELS), {}, "a built-in network takes one"),
        (lambda: Shuffling(noise=1), {}, "different samples in each pass"),
        (lambda: Shuffling(pads=False), {}, "report that batch's `pad`"),
        (lambda: D.SimpleDataset([]), {}, "contains no samples"),
        (lambda: images(lambda x: x * np.random.default_rng().integers(99)), {}, "own generator"),
        (lambda: images().transform(lambda x, y: (x, random.randrange(3))), {}, "different label"),
        (lambda: images(lambda x: x.astype("float32") / 0), {}, "sample 0, contains .*NaN"),
        (lambda: images(T.ToTensor()), {"image_shape": "3,4,4"}, "Scale them in its transform"),
        (lambda: images(lambda x: x), {"brightness": 0.2}, "RandomColorJitter"),
    ],
)
def test_what_cannot_be_shared_or_resumed_is_refused(tmp_path, form, given, message):
    with pytest.raises(mxtrain.JobError, match=message):
        fit("mlp", form(), tmp_path, **given)
