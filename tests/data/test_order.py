import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.data.loading.order import Order
from mxtrain.job.errors import UserError
from tests.data.helpers import epoch, images, on_hosts, opened, quick, real_rows, write_folders
from tests.support.datasets import open_data

EVERYTHING = {
    "augmentation_type": "crop_color_transform",
    "brightness": 0.3,
    "contrast": 0.3,
    "saturation": 0.3,
}


def numbered(count, classes=3):
    return np.arange(count)[:, None], np.arange(count) % classes


def from_arrays(train, validation=None, comm=None, **given):
    return open_data((train, validation), comm, **given)


@quick
@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 7))
def test_any_number_of_hosts_take_the_steps_of_one(size, batch, hosts):
    alone = Order([size], batch, 0, 1, seed=5)
    orders = [Order([size], batch, rank, hosts, seed=5) for rank in range(hosts)]
    seen = []
    for step in range(alone.steps, 2 * alone.steps):
        shares, whole = [order.batch(step) for order in orders], alone.batch(step)
        taken = [index for share in shares for index in share.indices[: share.real_count]]
        assert taken == whole.indices[: whole.real_count].tolist()
        assert {(len(s.indices), s.global_count) for s in shares} == {
            (-(-batch // hosts), len(taken))
        }
        seen += taken
    assert sorted(seen) == list(range(size))


@quick
@given(st.lists(st.integers(0, 40), min_size=2, max_size=5).filter(any), st.integers(1, 20))
def test_unequal_shards_keep_step_and_drop_nothing(sizes, batch):
    orders = [Order(sizes, batch, rank, len(sizes), seed=1) for rank in range(len(sizes))]
    (steps,) = {order.steps for order in orders}
    shares = [[order.batch(step) for step in range(steps)] for order in orders]
    for size, own in zip(sizes, shares, strict=True):
        assert sorted(i for s in own for i in s.indices[: s.real_count]) == list(range(size))
    for step in zip(*shares, strict=True):
        assert {share.global_count for share in step} == {sum(s.real_count for s in step)} != {0}


def test_each_epoch_and_seed_has_its_own_order_and_any_step_can_be_first():
    data = from_arrays(numbered(50), batch_size=50)
    first, second = (batch.indices.tolist() for batch in data.feed.batches(0, 2))
    other_seed = next(from_arrays(numbered(50), batch_size=50, seed=1).feed.batches(0, 1))
    assert len({tuple(first), tuple(second), tuple(other_seed.indices), tuple(range(50))}) == 4
    assert (
        next(from_arrays(numbered(50), batch_size=50).feed.batches(1, 2)).indices.tolist() == second
    )


def test_fewer_samples_than_a_batch_are_padded_with_true_ones():
    data = from_arrays(numbered(5))
    (batch,) = data.feed.batches(0, data.steps_per_epoch)
    assert (batch.inputs["data"].shape, batch.real.sum(), batch.global_count) == ((64, 1), 5, 5)
    assert batch.inputs["data"][:, 0].tolist() == batch.indices.tolist()
    assert batch.targets["label"].tolist() == (batch.indices % 3).tolist()
    assert (batch.inputs["data"].dtype, batch.targets["label"].dtype, batch.real.dtype) == (
        "float32",
        "int64",
        "bool",
    )


def test_validation_counts_each_sample_once_over_all_hosts():
    def host(comm):
        data = from_arrays(numbered(9), numbered(23), comm, batch_size=4)
        return real_rows(data.validation.batches())[0].ravel().tolist()

    assert sorted(value for own in on_hosts(3, host) for value in own) == list(range(23))


@pytest.mark.parametrize(
    ("size", "given"),
    [
        ((12, 12), {"augmentation_type": "crop"}),
        ((12, 12), EVERYTHING),
        ((90, 130), {"image_shape": (16,), "random_resized_crop": True, **EVERYTHING}),
    ],
)
def test_pixels_depend_on_neither_hosts_threads_cache_nor_start(tmp_path, monkeypatch, size, given):
    write_folders(tmp_path, images(17, "JPEG", size))

    def steps(hosts, threads, start=0, **more):
        def host(comm):
            data = opened(tmp_path, comm=comm, global_batch_size=7, **given, **more)
            batches = [batch.inputs["data"][batch.real] for batch in data.feed.batches(start, 9)]
            return batches, (data.fingerprint, data.normalization, data.input)

        monkeypatch.setenv("MXTRAIN_CPUS", str(threads))
        batches, facts = zip(*on_hosts(hosts, host), strict=True)
        return [np.concatenate(step).tobytes() for step in zip(*batches, strict=True)], facts[-1]

    expected, facts = steps(1, 1)
    assert steps(3, 5) == steps(2, 2, image_cache_mb=0) == (expected, facts)
    assert steps(1, 2, start=5)[0] == expected[5:]


def test_a_batch_is_the_receivers_to_change():
    train = np.arange(6 * 16, dtype=np.uint8).reshape(6, 4, 4), np.arange(6) % 2
    data = from_arrays(train, batch_size=6)
    before = epoch(data)
    batch = next(data.feed.batches(0, 1))
    batch.inputs["data"][:] = batch.indices[:] = batch.targets["label"][:] = 0
    assert epoch(data) == before


def test_validation_split_is_stratified_and_disjoint():
    labels = np.repeat([0, 1, 2, 3], [50, 30, 10, 1])
    data = from_arrays((np.arange(91), labels), validation_split=0.2)
    held, held_labels, _ = real_rows(data.validation.batches())
    assert np.bincount(held_labels).tolist() == [10, 6, 2]
    assert data.class_counts == (40, 24, 8, 1)
    assert sorted(held.tolist() + epoch(data)[0]) == [[n] for n in range(91)]
    assert from_arrays(numbered(9), numbered(4), validation_split=0.5).train.size == 9
    with pytest.raises(UserError, match=r"validation_split=0\.01 of 9 samples"):
        from_arrays(numbered(9), validation_split=0.01)


def test_normalization_is_the_mean_and_standard_deviation():
    random = np.random.default_rng(0)
    rows = np.c_[random.normal(1e4, 3, 300_000), np.full(300_000, 7)].astype(np.float32)
    found = from_arrays((rows, np.arange(300_000) % 2), validation_split=0).normalization
    assert found.mean == pytest.approx(rows.mean(axis=0, dtype=np.float64))
    assert found.std == pytest.approx((rows[:, 0].std(dtype=np.float64), 1))
    pictures = (random.random((20, 6, 6, 3)) * (50, 150, 250)).astype(np.uint8)
    found = from_arrays((pictures, np.arange(20) % 2)).normalization
    assert found.mean == pytest.approx(pictures.mean(axis=(0, 1, 2)))
    assert found.std == pytest.approx(pictures.std(axis=(0, 1, 2)))


def test_fingerprint_follows_the_data_and_not_its_path(tmp_path):
    entries = images()
    changes = {
        "same": entries,
        "moved": entries,
        "count": entries[1:],
        "content": [(*entries[0][:2], entries[1][2]), *entries[1:]],
        "label": [(name.replace("ant/003", "bee/003"), *rest) for name, *rest in entries],
        "class": [(name.replace("cat", "cow"), *rest) for name, *rest in entries],
    }
    prints = [str(opened(write_folders(tmp_path / k, v)).fingerprint) for k, v in changes.items()]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 5
