"""A mask, and any second image, moves with its image."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxtrain
from mxtrain.data.images.augmentation import Augmentation
from mxtrain.data.loading.feed import DecodePool, Feed
from mxtrain.data.loading.loader import Loader
from mxtrain.data.loading.order import Order
from mxtrain.data.samples import Labels, Samples
from mxtrain.model.input import ModelInput
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.data import DataSettings
from tests.support import own_losses as own
from tests.support.fitting import StopAfter, fit
from tests.support.jobs import assert_close, assert_identical
from tests.support.marks import slow_except

nn, L, ROWS = mx.gluon.nn, mx.gluon.loss, 6
TRANSFORMS = st.fixed_dictionaries(
    {},
    optional={
        "random_flip": st.just(True),
        "random_crop": st.just(True),
        "random_resized_crop": st.just(True),
        "max_rotation": st.floats(1, 180),
        "max_shear": st.floats(0.1, 0.5),
        "max_stretch": st.floats(0.1, 0.5),
        "min_scale": st.floats(0.5, 1),
        "max_scale": st.floats(1, 2),
    },
)


def batch_of(image, mask, spec, training=True, **chosen):
    """The image is both inputs. Without augmentation, `training` still has its own way to scale."""
    images, masks = (np.stack([each] * ROWS) for each in (image, mask))
    samples = Samples({"data": images, "data_1": images}, Labels(masks), str, np.arange(ROWS))
    moves = Augmentation.of(DataSettings(**chosen), spec, reflects=True) if training else None
    loader, order = Loader(samples, spec, moves, training), Order([ROWS], ROWS, 0, 1, 0)
    with DecodePool(1) as workers:
        return next(Feed(order, samples, {"label": masks}, loader, workers).batches(0, 1))


@pytest.mark.slow
@settings(max_examples=100)
@given(
    chosen=TRANSFORMS,
    seed=st.integers(0, 99),
    sides=st.tuples(st.integers(12, 70), st.integers(12, 70)),
    framing=st.sampled_from(["as it is", "whole", "crop"]),
    training=st.sampled_from([True, True, True, False]),
)
def test_image_and_mask_move_together_under_every_transform(chosen, seed, sides, framing, training):
    # Each pixel holds its own row and column, and so does the mask, as one large number.
    image = np.indices(sides, np.float32)
    mask = (1 << 40) + 1000 * image[0].astype(np.int64) + image[1].astype(np.int64)
    spec = {
        "as it is": ModelInput((2, *sides), "float32"),
        "whole": ModelInput((2, 16, 20), "float32", fit="whole"),
        "crop": ModelInput((2, 16, 16), "float32", resize=19),
    }[framing]
    batch = batch_of(image, mask, spec, training, seed=seed, **chosen)
    images, masks = batch.inputs["data"], batch.targets["label"]
    assert np.isin(masks, mask).all()  # nothing is blended or filled in
    sources = np.stack(np.divmod(masks - (1 << 40), 1000), axis=1)
    # A blur before shrinking shifts the pixels at an edge.
    is_blurred = framing != "as it is" and max(sides) >= 32
    assert np.abs(images - sources).max() <= (1.25 if is_blurred else 0.65)
    assert np.abs(images - sources).mean() <= 0.5
    assert batch.inputs["data_1"] == pytest.approx(images, abs=0.04)


def test_colours_change_only_the_image():
    image = np.random.default_rng(0).integers(50, 200, (3, 8, 8), np.uint8)
    batch = batch_of(image, image, ModelInput((3, 8, 8), "uint8"), brightness=0.5, random_flip=True)
    for found in (batch.targets["label"], batch.inputs["data_1"]):
        assert {x.astype(np.uint8).tobytes() for x in found} == {
            each.tobytes() for each in (image, image[..., ::-1])
        }
    assert (batch.inputs["data"] != batch.inputs["data_1"]).any(axis=(1, 2, 3)).all()


IMAGES = np.random.default_rng(0).normal(size=(24, 3, 12, 12)).astype(np.float32)
MASKS = IMAGES.argmax(axis=1).astype(np.uint8)
RECIPE = {"epochs": 10, "batch_size": 8, "lr": 0.2, "random_flip": True, "random_crop": True}


def pixel_accuracy(masks, scores):
    return (scores.argmax(axis=1) == masks).mean()


def segment(data, folder, **given):
    """Each pixel's class follows from that pixel alone, so any shift would ruin the accuracy."""
    options = {"loss": L.SoftmaxCELoss(axis=1), "metric": pixel_accuracy, **RECIPE}
    return fit(nn.Conv2D(3, 1, prefix="net_"), data, folder, data, **options | given)


def test_fit_flips_and_crops_a_mask_with_its_image(tmp_path, **given):
    whole = segment((IMAGES, MASKS), tmp_path / "a", **given)
    assert min(whole.final[f"{each}_pixel_accuracy"] for each in ("train", "validation")) > 0.97
    segment((IMAGES, MASKS), tmp_path / "b", callbacks=[StopAfter(4)], **given)
    assert_identical(segment((IMAGES, MASKS), tmp_path / "b", **given).weights, whole.weights)


@pytest.mark.slow
def test_masks_follow_in_a_dataset_and_in_files(tmp_path):
    expected = segment((IMAGES, MASKS), tmp_path / "a").weights
    dataset = mx.gluon.data.SimpleDataset(list(zip(IMAGES, MASKS, strict=True)))
    assert_close(segment(dataset, tmp_path / "b").weights, expected)
    (tmp_path / "files").mkdir()
    for part, rows in enumerate(np.split(np.arange(24), 2)):
        np.savez(tmp_path / f"files/{part}.npz", x=IMAGES[rows], y=MASKS[rows])
    assert_close(segment(tmp_path / "files", tmp_path / "c", algorithm="custom").weights, expected)


def test_a_mask_is_resized_and_cropped_for_validation_too(tmp_path):
    images, masks = (each.repeat(2, axis=-1).repeat(2, axis=-2) for each in (IMAGES, MASKS))
    final = segment((images, masks), tmp_path, resize=12, image_shape=(8, 8)).final
    assert final["validation_pixel_accuracy"] > 0.97


@pytest.mark.parametrize("normalization", slow_except(["null", "batch", "valid"], "valid"))
@pytest.mark.parametrize("use_ignore", [False, True])
def test_a_symbol_with_a_class_for_each_pixel_trains_as_in_module(
    tmp_path, normalization, use_ignore
):
    layer = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=3, name="layer")
    options = {"normalization": normalization, "use_ignore": use_ignore, "ignore_label": 255}
    symbol = mx.sym.SoftmaxOutput(layer, multi_output=True, grad_scale=3, name="softmax", **options)
    masks = np.where(use_ignore & (IMAGES[:, 0] > 1), 255, MASKS)
    recipe = own.RECIPE | {
        "global_batch_size": 24,
        "epochs": 1,
        "callbacks": [watch := own.Watch()],
    }
    result = fit(symbol, (IMAGES, masks), tmp_path, (IMAGES, masks), **recipe)
    module, iterator = mx.mod.Module(symbol), mx.io.NDArrayIter(IMAGES, masks, 24)
    first = {name: mx.nd.array(array) for name, array in watch.first.items()}
    module.fit(iterator, None, "loss", optimizer_params=own.UPDATE, arg_params=first, num_epoch=1)
    assert_close(result.weights, {n: a.asnumpy() for n, a in module.get_params()[0].items()}, 1e-6)
    expected = module.predict(iterator).asnumpy()
    assert mxtrain.load(tmp_path).predict(IMAGES) == pytest.approx(expected, abs=1e-5)


def test_a_label_image_is_turned_to_channels_first_with_its_image(tmp_path):
    images = IMAGES.transpose(0, 2, 3, 1)
    final = segment((images, 2 * images), tmp_path, loss=L.L2Loss(), metric=None).final
    assert final["validation_loss"] < 0.1  # predicting 0 would give 2


@pytest.mark.slow
def test_a_label_image_is_turned_back_for_an_output_with_its_channels_last(tmp_path):
    network, images = nn.HybridSequential(), IMAGES.transpose(0, 2, 3, 1)
    network.add(nn.Conv2D(3, 1), nn.HybridLambda(lambda F, x: x.transpose((0, 2, 3, 1))))
    fit(network, (images, 2 * images), tmp_path, loss=L.L2Loss(), **RECIPE)
    assert np.abs(network(mx.nd.array(IMAGES)).asnumpy() - 2 * images).mean() < 0.4  # not 1.6


@pytest.mark.parametrize("loss", [L.SigmoidBCELoss(), L.L1Loss()])
def test_a_flattened_mask_is_not_mistaken_for_flags(tmp_path, loss):
    data = IMAGES, (MASKS > 0).reshape(24, -1)
    with pytest.raises(mxtrain.JobError, match=r"Reshape it to \(12, 12\)"):
        fit(nn.Dense(144), data, tmp_path, loss=loss, random_flip=True)


def test_a_regression_on_files_takes_flips_with_any_network(tmp_path):
    np.savez(file := tmp_path / "data.npz", x=IMAGES, y=IMAGES.mean(axis=(2, 3)))
    given = {"algorithm": "regress", "random_flip": True, "epochs": 1, "validation_folds": 0}
    first = fit("mlp", file, tmp_path / "a", hidden_units=4, **given)
    assert fit(None, file, tmp_path / "b", start_from=first.model_dir, **given).step


@pytest.mark.parametrize(
    ("shape", "given", "message"),
    [
        ((4,), {"random_flip": True}, r"shape \(4,\) cannot be flipped"),
        ((5, 2), {"max_rotation": 10}, r"shape \(5, 2\) cannot be flipped, cropped or warped"),
        ((6, 6), {"random_crop": True}, "Only a mask of the image's size"),
        ((2, 12, 12), {"random_flip": True}, "a flow field"),
        ((2, 12, 12), {"image_shape": (8, 8)}, "a flow field"),
    ],
)
def test_labels_that_cannot_follow_refuse_a_transform(tmp_path, shape, given, message):
    labels, loss = np.random.default_rng(0).normal(size=(24, *shape)), L.L2Loss()
    data, network = (np.uint8(IMAGES > 0), labels), nn.Dense(labels[0].size)
    with pytest.raises(mxtrain.JobError, match=message):
        fit(network, data, tmp_path, loss=loss, **given)
    fit(network, data, tmp_path, data, loss=loss, epochs=1, brightness=0.2)
