"""Running a finished job again never spoils it."""

import pytest

import mxtrain
from tests.data.helpers import encoded, pixels, write
from tests.support.data import make_blobs
from tests.support.fitting import fit

QUICK = {"model": "mlp", "hidden_units": 2, "epochs": 1, "validation_folds": 0, "image_shape": 8}


def files_of(folder):
    return {file.name: file.read_bytes() for file in (folder / "model").iterdir()}


def assert_refused(data, output, difference, **given):
    before = files_of(output)
    with pytest.raises(mxtrain.JobError, match=f"another job.*{difference}"):
        fit(None, data, output, **given)
    assert files_of(output) == before


@pytest.fixture
def bitmaps(tmp_path):
    for n in range(200):
        write(tmp_path / "data" / "ab"[n % 2] / f"{n}.bmp", encoded(pixels(n, 12, 16), "BMP"))
    return tmp_path / "data"


@pytest.mark.parametrize("change", [{"resize": 12}, {"image_fit": "crop"}])
def test_other_preprocessing_is_another_job(bitmaps, tmp_path, change):
    given = QUICK | {"normalization": "imagenet"}  # so that no measured scaling shows the change
    fit(None, bitmaps, tmp_path / "job", **given)
    assert_refused(bitmaps, tmp_path / "job", "image_fit was 'whole'", **given | change)


def test_any_picture_that_is_replaced_makes_another_job(bitmaps, tmp_path):
    given = QUICK | {"normalization": "imagenet"}
    fit(None, bitmaps, tmp_path / "job", **given)
    for file in sorted(bitmaps.glob("*/*"))[:5]:
        before = file.read_bytes()
        file.write_bytes(encoded(pixels(999, 12, 16), "BMP"))
        assert_refused(bitmaps, tmp_path / "job", "data contents was", **given)
        file.write_bytes(before)


def test_columns_that_swap_their_names_make_another_job(tmp_path):
    rows = "".join(f"{n}.5,{n * 7 % 9},{n % 2}\n" for n in range(20))
    fit(None, write(tmp_path / "t.csv", "a,b,label\n" + rows), tmp_path / "job", epochs=1)
    swapped = write(tmp_path / "t.csv", "b,a,label\n" + rows)
    assert_refused(swapped, tmp_path / "job", "column names was", epochs=1)


def test_two_calls_cannot_share_an_output_folder(tmp_path):
    class SecondCall(mxtrain.Callback):
        def on_step_end(self, progress):
            with pytest.raises(mxtrain.JobError, match="Another job is running in"):
                fit(None, make_blobs(12), tmp_path, **QUICK)
            progress.stop()

    assert fit(None, make_blobs(12), tmp_path, callbacks=[SecondCall()], **QUICK).step == 1
    assert fit(None, make_blobs(12), tmp_path, **QUICK).step == 1
