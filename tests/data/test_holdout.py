"""Which samples are held out: copies stay together, and dated rows are split by time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from mxtrain.data.holdout.neighbours import similar_pairs
from mxtrain.data.holdout.splitters import GroupSplitter, TimeSplitter
from mxtrain.job.channels import Channel
from tests.data.helpers import (
    encoded,
    on_hosts,
    opened,
    quick,
    refusal,
    warnings_of,
    write,
)
from tests.support.marks import slow_except

RANDOM = np.random.default_rng(0)
SHOTS = {
    "the same file": lambda image, shot: image,
    "shifted": lambda image, shot: image.crop((4 * shot, 3 * shot, 88 + 4 * shot, 88 + 3 * shot)),
    "smaller": lambda image, shot: image.resize((96 - 14 * shot,) * 2),
    "darker": lambda image, shot: ImageEnhance.Brightness(image).enhance(1 - 0.15 * shot),
    "mirrored": lambda image, shot: image.transpose(shot - 1) if shot else image,
    "turned": lambda image, shot: image.rotate(3 * shot).crop((6, 6, 90, 90)),
}


def write_shots(root, shoot, mode="RGB", hosts=1):
    for item in range(60):
        pixels = np.random.default_rng(item).integers(0, 256, (4, 4, 3), np.uint8)
        whole = Image.fromarray(pixels).resize((96, 96)).convert(mode)
        for shot in range(3):
            name = f"{shot % hosts}/{'ab'[item % 2]}/{item}-{shot}.jpg"
            write(root / name, encoded(shoot(whole, shot), "JPEG"))


def names(samples):
    return [samples.name(index).rpartition("/")[2] for index in range(len(samples.feed.positions))]


def items(*sets):
    return {name.partition("-")[0] for samples in sets for name in names(samples)}


def rows(samples):
    return samples.feed.positions


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("kind", slow_except(SHOTS, "shifted", "mirrored"))
def test_the_shots_of_an_item_stay_on_one_side(tmp_path, kind, mode):
    write_shots(tmp_path, SHOTS[kind], mode)
    data = opened(tmp_path / "0", validation_split=0.3)
    assert 14 <= len(items(data.validation)) <= 22
    assert len(items(data.train) & items(data.validation)) <= (mode == "L")


@pytest.mark.slow
def test_shots_on_several_hosts_stay_on_one_side_whichever_host_has_them(tmp_path):
    write_shots(tmp_path, SHOTS["shifted"], hosts=3)
    (tmp_path / "3").mkdir()

    def held_out(shards):
        def host(comm):
            channel = Channel("train", tmp_path / shards[comm.rank], sharded=True)
            return opened(channel, comm=comm, validation_split=0.3, batch_size=4)

        hosts = on_hosts(len(shards), host)
        kept = [data for data, shard in zip(hosts, shards, strict=True) if shard != "3"]
        trained, held = (
            items(*(getattr(d, name) for d in kept)) for name in ("train", "validation")
        )
        assert len(held) == 18
        assert not trained & held
        return held, hosts[0].fingerprint

    assert held_out("0123") == held_out("2301")
    replicas = on_hosts(2, lambda comm: opened(tmp_path / "0", comm=comm, validation_split=0.3))
    assert names(replicas[1].validation) == names(
        opened(tmp_path / "0", validation_split=0.3).validation
    )


def test_classes_whose_images_all_look_alike_are_still_split(tmp_path):
    for n in range(60):
        pixels = RANDOM.integers(0, 20, (70, 70, 3), np.uint8)
        pixels[n % 2 * 35 :][:35] += 200
        write(tmp_path / "ab"[n % 2] / f"{n}.png", encoded(pixels))
    data = opened(tmp_path)
    assert data.validation.size == 6
    assert data.held_out["validation"]().may_hold_copies


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_repeated_rows_stay_on_one_side(tmp_path, jitter):
    x = np.repeat(RANDOM.normal(size=(200, 12)), 3, axis=0) + jitter * RANDOM.normal(size=(600, 12))
    pd.DataFrame(x).add_prefix("x").assign(label=np.arange(600) // 3 % 2).to_csv(
        tmp_path / "t.csv", index=False
    )
    folds = list(opened(tmp_path / "t.csv").folds())
    assert sorted(np.concatenate([rows(fold.test) for fold in folds])) == list(range(600))
    for fold in folds:
        assert not set(rows(fold.train) // 3) & set(rows(fold.test) // 3)


def test_rows_that_are_equal_by_chance_are_not_grouped(tmp_path):
    frame = pd.DataFrame(RANDOM.integers(0, 3, (600, 4)), columns=["a", "b", "c", "label"])
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = opened(tmp_path / "t.csv", validation_split=0.2)
    seen = set(map(tuple, frame.iloc[rows(data.train)].to_numpy()[:, :3]))
    assert data.validation.size == 120
    assert seen >= set(map(tuple, frame.iloc[rows(data.validation)].to_numpy()[:, :3]))


def dated(path, columns, order=slice(None)):
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(600) // 2 * 5, "D"))
    frame = pd.DataFrame(columns(days)).assign(
        x=RANDOM.random(600), label=RANDOM.integers(0, 2, 600)
    )
    frame.iloc[order].to_csv(path, index=False)
    return path, days.to_numpy()[order]


@pytest.mark.parametrize(
    ("columns", "order", "split_by"),
    [
        (lambda d: {"Date": d}, slice(None), "date"),
        pytest.param(
            lambda d: {"sold": d.dt.strftime("%d.%m.%Y")},
            slice(None, None, -1),
            "sold",
            marks=pytest.mark.slow,
        ),
        (lambda d: {"born": d[::-1].to_numpy(), "day": d}, RANDOM.permutation(600), "day"),
        pytest.param(
            lambda d: {"timestamp": (d - pd.Timestamp(0)).dt.total_seconds()},
            slice(None),
            "timestamp",
            marks=pytest.mark.slow,
        ),
        (lambda d: {"month": d.dt.month, "year": d.dt.year}, RANDOM.permutation(600), "year,month"),
        pytest.param(
            lambda d: {"YrSold": d.dt.year, "MoSold": d.dt.month},
            RANDOM.permutation(600),
            "yrsold,mosold",
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda d: {"": d}, slice(None), "0", marks=pytest.mark.slow),
        (lambda d: {"when": d.dt.to_period("Q")}, RANDOM.permutation(600), "when"),
        (lambda d: {"when": d.dt.strftime("%b-%y")}, RANDOM.permutation(600), "when"),
        pytest.param(
            lambda d: {"created_utc": (d - pd.Timestamp(0)).dt.total_seconds()},
            RANDOM.permutation(600),
            "created_utc",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_dated_rows_are_measured_on_later_ones_and_all_are_trained_on(
    tmp_path, columns, order, split_by
):
    path, days = dated(tmp_path / "t.csv", columns, order)
    data = opened(path)
    assert (data.config.data.split_by, data.train.size) == (split_by, 600)
    folds, split = list(data.folds()), opened(path, validation_split=0.2)
    assert len(folds) == 5
    for trained, held in [(f.train, f.test) for f in folds] + [(split.train, split.validation)]:
        assert days[rows(trained)].max() < days[rows(held)].min()
    mixed = opened(path, validation_split=0.2, split_by="random")
    assert days[rows(mixed.train)].max() > days[rows(mixed.validation)].min()


def test_what_does_not_date_a_row(tmp_path):
    path, _ = dated(
        tmp_path / "t.csv", lambda d: {"date_of_birth": d, "year": RANDOM.integers(1990, 2020, 600)}
    )
    assert opened(path).config.data.split_by is None
    assert opened(path, split_by="year").config.data.validation_folds == 5
    assert "split_by names 'when'" in refusal(path, split_by="when")


@pytest.mark.parametrize("given", [{}, {"split_by": "patient_id", "ignore_columns": "patient_id"}])
def test_the_rows_of_one_patient_stay_together(tmp_path, given):
    patients = np.arange(480) // 8
    columns = {"patient_id": patients, "x": RANDOM.random(480), "z": RANDOM.random(480)}
    labels = RANDOM.integers(0, 2, 60)[patients]
    pd.DataFrame(columns).assign(label=labels).to_csv(tmp_path / "t.csv", index=False)
    folds = list(opened(tmp_path / "t.csv", **given).folds())
    assert len(folds) == 5
    assert not any(set(rows(f.train) // 8) & set(rows(f.test) // 8) for f in folds)


def test_a_table_of_images_is_split_by_any_column(tmp_path):
    for n in range(40):
        write(tmp_path / f"{n}.png", encoded(RANDOM.integers(0, 256, (9, 9), np.uint8)))
    lines = "".join(f"{n}.png,P{n // 4},{n % 2}\n" for n in range(40))
    write(tmp_path / "labels.csv", "file,patient,label\n" + lines)
    data = opened(tmp_path, split_by="patient", validation_split=0.3)
    assert data.validation.size == 12
    assert not set(rows(data.train) // 4) & set(rows(data.validation) // 4)


def test_equal_rows_with_different_labels_are_no_copies(tmp_path):
    shops = RANDOM.normal(size=(40, 6))
    for name, count in (("t.csv", 1000), ("v.csv", 300)):
        frame = pd.DataFrame(shops[RANDOM.integers(0, 40, count)]).add_prefix("x")
        frame.assign(label=RANDOM.integers(0, 2, count)).to_csv(tmp_path / name, index=False)
    assert opened(tmp_path / "t.csv", tmp_path / "v.csv").held_out["validation"]().blocks.min() >= 0


@pytest.mark.parametrize("kind", slow_except(["mirrored", "smaller", "darker"], "smaller"))
def test_near_copies_in_the_users_own_validation_data_are_found(tmp_path, kind):
    write_shots(tmp_path, SHOTS[kind], hosts=3)
    blocks = opened(tmp_path / "0", tmp_path / "1").held_out["validation"]().blocks
    assert np.mean(blocks < 0) > 0.9


def test_a_regression_is_split_alike_however_its_rows_are_sharded(tmp_path):
    frame = pd.DataFrame(RANDOM.normal(size=(600, 3)), columns=["a", "b", "target"])

    def fingerprint(cut):
        def host(comm):
            (folder := tmp_path / f"{cut}-{comm.rank}").mkdir()
            (frame[cut:] if comm.rank else frame[:cut]).to_csv(folder / "t.csv", index=False)
            channel = Channel("train", folder, sharded=True)
            return opened(channel, comm=comm, algorithm="regress", validation_split=0.2)

        return on_hosts(2, host)[0].fingerprint

    assert fingerprint(300) == fingerprint(140)


@pytest.mark.parametrize(
    ("leak", "given"),
    [
        (lambda y: y > 0, {}),
        (lambda y: np.where(y > 0, "closed", "open"), {}),
        (lambda y: np.where(y > 0, RANDOM.random(400), np.nan), {}),
        (lambda y: (y > 0) ^ (np.arange(400) % 100 == 0), {}),
        (np.exp, {"algorithm": "regress"}),
    ],
)
def test_a_column_that_leaks_the_label_is_named(tmp_path, leak, given):
    y = np.sort(RANDOM.normal(size=400))
    columns = {
        "useful": y + RANDOM.normal(size=400) / 2,
        "flag": RANDOM.integers(0, 2, 400),
        "status": leak(y),
    }
    pd.DataFrame(columns).assign(label=y if given else (y > 0) * 1).to_csv(
        tmp_path / "t.csv", index=False
    )
    (warning,) = warnings_of(tmp_path / "t.csv", **given)
    assert warning.startswith("Column 'status' may leak the label")
    assert warnings_of(tmp_path / "t.csv", ignore_columns="status", **given) == []


@pytest.mark.slow
def test_the_search_finds_what_comparing_all_pairs_finds():
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    vectors = np.repeat(RANDOM.normal(0, 11, (2500, 108)), 2, axis=0) + RANDOM.normal(
        0, 3, (5000, 108)
    )
    vectors = vectors.round().astype(np.int8)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = connected_components(units @ units.T >= 0.88)[0]
    (pairs,) = similar_pairs(vectors, [0.88])
    found = connected_components(
        coo_matrix((np.ones(pairs.shape[1]), tuple(pairs)), (5000, 5000)), False
    )[0]
    assert expected <= found <= 1.01 * expected


@quick
@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=60), st.floats(0.05, 0.95), st.integers(0, 4)
)
def test_no_split_parts_a_group_or_trains_on_the_future(values, share, fold):
    values = np.array(values)
    _, firsts, same = np.unique(values, return_index=True, return_inverse=True)
    groups, times = GroupSplitter(firsts[same], values % 3, 0), TimeSplitter(values.astype(float))
    for part in (groups.split(share), groups.fold(fold, 5)):
        assert not set(values[part.trained]) & set(values[part.held])
        assert (part.trained ^ part.held).all()
    assert set(values[groups.split(share).trained] % 3) == set(values % 3)
    for part in (times.split(share), times.fold(fold, 5)):
        assert values[part.trained].max() < values[part.held].min(initial=99)
