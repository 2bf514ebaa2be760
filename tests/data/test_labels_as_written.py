"""Labels and photos in the forms that people have them."""

import json

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import mxtrain
from tests.data.helpers import (
    encoded,
    images,
    opened,
    pixels,
    read,
    real_rows,
    refusal,
    smooth,
    warnings_of,
    write,
    write_folders,
    write_records,
)
from tests.support.marks import slow_except


def table(folder, labels, name="t.csv"):
    rows = "".join(f'{n * 37 % 101}.5,"{label}"\n' for n, label in enumerate(labels))
    return write(folder / name, "x,label\n" + rows)


def image_table(folder, header, rows):
    for n in range(len(rows)):
        write(folder / f"{n}.png", encoded(pixels(n)))
    lines = "".join(f"{n}.png,{row}\n" for n, row in enumerate(rows))
    return write(folder / "labels.csv", f"file,{header}\n{lines}").parent


def labels_of(*arguments, **given):
    data = opened(*arguments, **given)
    return data.encoder.decode(real_rows(data.train.batches())[1])


def test_spellings_of_one_class_are_joined_under_the_commonest(tmp_path):
    path = table(tmp_path, ["Yes", "yes", "Yes", "NO", "no", "no", "YES."] * 3)
    assert labels_of(path)[:7] == ["Yes"] * 3 + ["no"] * 3 + ["Yes"]
    data = opened(path, table(tmp_path, ["yeS", "No"], "v.csv"))
    assert data.encoder.decode(real_rows(data.validation.batches())[1]) == ["Yes", "no"]
    assert len(read(path, num_classes=5)[2]) == 5


@pytest.mark.parametrize(
    "labels",
    [
        ["Y", "yes", "N", "no"],
        ["TRUE", "1", "False", "0"],
        ["not spam", "Not_Spam", "spam", "spam\u200b"],
    ],
)
def test_other_spellings_of_two_classes(tmp_path, labels):
    found = labels_of(table(tmp_path, labels * 5))
    assert found[0] == found[1] != found[2] == found[3]


@pytest.mark.parametrize("codes", [(-1, 0, 1), (0.5, 1, 2)])
def test_other_numbers_are_classes_if_num_classes_says_so(tmp_path, codes):
    path = table(tmp_path, codes * 10)
    assert f"set num_classes={len(codes)}" in refusal(path, max_bad_samples=99)
    assert read(path, num_classes=len(codes))[2] == tuple(map(str, codes))


def test_amounts_are_no_classes(tmp_path):
    assert "algorithm=regress" in refusal(table(tmp_path, [f"${20 + n % 60}" for n in range(300)]))


def test_a_name_that_only_has_test_in_it_is_trained_on(tmp_path):
    (
        table(tmp_path, "ab" * 10, "lab_results.csv"),
        table(tmp_path, "ab" * 3, "stress_test_results.csv"),
    )
    assert opened(tmp_path).train.size == 26


def test_spaces_are_part_of_tags_that_have_another_separator(tmp_path):
    root = image_table(tmp_path, "label", ["pop|rock", "pop rock", "hip hop|pop", "rock"])
    assert read(root, multi_label=True)[2] == ("hip hop", "pop", "pop rock", "rock")


def test_16_bit_images_far_from_zero_keep_their_contrast(tmp_path):
    for n in range(4):
        write(
            tmp_path / "ab"[n % 2] / f"{n}.png",
            encoded(pixels(n)[..., 0] * np.uint16(2) + np.uint16(29_500)),
        )
    assert np.std(read(tmp_path)[0]) > 60


def test_letters_that_differ_by_case_need_num_classes(tmp_path):
    path = table(tmp_path, "AaBb" * 4)
    assert "num_classes=2 to merge them, or num_classes=4" in refusal(path)
    assert (read(path, num_classes=2)[2], read(path, num_classes=4)[2]) == (
        ("A", "B"),
        tuple("ABab"),
    )


@pytest.mark.parametrize("codes", [(2021, 2022, 2023), (5, 20, 100), (110011, 560001, 700001)])
def test_numbers_that_are_codes_name_their_classes(tmp_path, command, codes):
    path = table(tmp_path, codes * 8)
    given = {"epochs": 1, "validation_folds": 0, "report": False}
    model = mxtrain.load(mxtrain.fit(None, path, output=tmp_path / "job", **given).model_dir)
    assert model.card.classes == tuple(map(str, codes))
    assert labels_of(path)[:3] == list(map(str, codes))
    scored = command("evaluate", tmp_path / "job", table(tmp_path, codes[1:], "new.csv"))
    assert json.loads(scored.out)["samples"] == 2


def test_numbers_with_few_gaps_stay_indices(tmp_path):
    assert read(table(tmp_path, [1, 2, 3] * 4))[2] == tuple("0123")


@pytest.mark.parametrize("first", [0, 18])
def test_ages_are_no_classes(tmp_path, first):
    rows = "".join(f"{n}.5,{first + n % 80}\n" for n in range(600))
    path = write(tmp_path / "t.csv", "x,age\n" + rows)
    assert "algorithm=regress" in refusal(path, label_column="age")


@pytest.mark.parametrize(
    "name", ["test.csv", "val.csv", "test/part-0.csv", "testset.csv", "holdout.csv"]
)
def test_a_file_named_for_another_set_is_held_out(tmp_path, name):
    table(tmp_path, "ab" * 10, "data.csv"), table(tmp_path, "ab" * 3, name)
    data = opened(tmp_path)
    assert (data.train.size, data.validation.size) == (20, 6)
    assert opened(tmp_path, tmp_path).train.size == 20


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("True", "False"), ("x", ""), ("1.0", "0.0")])
def test_a_column_for_each_class(tmp_path, yes, no):
    rows = [",".join(yes if n % 3 == k else no for k in range(3)) for n in range(9)]
    root = image_table(tmp_path, "Unripe,ripe,Cracked", rows)
    assert read(root)[2] == read(root, multi_label=True)[2] == ("Unripe", "ripe", "Cracked")
    assert labels_of(root)[:3] == ["Unripe", "ripe", "Cracked"]
    root = image_table(tmp_path, "Unripe,ripe,Cracked", [*rows, f"{yes},{no},{yes}"])
    assert "multi_label=true" in refusal(root)
    assert labels_of(root, multi_label=True)[-1] == ["Unripe", "Cracked"]


def test_a_column_for_the_unlabelled_is_no_class(tmp_path):
    root = image_table(tmp_path, "a,b,Unlabeled", ["1,0,0", "0,1,0", "0,0,1"] * 2)
    assert labels_of(root) == ["a", "b"] * 2


@pytest.mark.parametrize(
    "joined",
    [
        *(mark.join for mark in ("|", ";", ", ", " ", "#", "+", "/")),
        str,
        lambda tags: json.dumps({"choices": tags}) if len(tags) > 1 else tags[0],
        lambda tags: json.dumps({"tags": dict.fromkeys(tags, True)}),
    ],
)
def test_several_tags_in_a_cell(tmp_path, joined):
    tags = [["cat"], ["dog"], ["cat", "dog"], ["bird", "cat"], ["bird"]] * 2
    cells = ['"' + joined(each).replace('"', '""') + '"' for each in tags]
    root = image_table(tmp_path, "label", cells)
    assert "multi_label=true" in refusal(root)
    assert labels_of(root, multi_label=True) == tags


def test_names_of_several_words_are_no_tags(tmp_path):
    names = ["dog", "hot dog", "good", "very good", "bad", "very bad", "C#", "tench, Tinca tinca"]
    scale = [
        f"{how}{what}" for how in ("", "somewhat ", "strongly ") for what in ("agree", "disagree")
    ]
    assert labels_of(table(tmp_path, scale * 2)) == scale * 2
    assert labels_of(table(tmp_path, names * 2)) == names * 2


def test_a_column_or_a_line_for_each_tag(tmp_path):
    root = image_table(tmp_path, "tag1,tag2", ["cat,", "cat,dog", "dog,"])
    assert labels_of(root, multi_label=True) == [["cat"], ["cat", "dog"], ["dog"]]
    write(root / "labels.csv", "file,label\n0.png,cat\n1.png,cat\n2.png,dog\n1.png,dog\n")
    assert labels_of(root, multi_label=True) == [["cat"], ["cat", "dog"], ["dog"]]
    assert "line 5: '1.png' has a different label" in refusal(root)


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "_unlabelled", "untagged"])
def test_a_folder_of_unlabelled_images_is_no_class(tmp_path, name):
    write_folders(tmp_path, [*images(), (f"{name}/0.png", 0, encoded(pixels(99)))])
    assert read(tmp_path)[2] == ("ant", "bee", "cat")
    assert warnings_of(tmp_path) == []
    assert opened(tmp_path, labelled=False).train.size == 13


def test_folders_that_recur_inside_others_could_be_the_classes(tmp_path):
    entries = [
        (f"{site}/{name}", 0, content) for site in ("Oslo", "Rome") for name, _, content in images()
    ]
    root = write_folders(tmp_path / "sites", entries)
    assert "set num_classes to 2 or to 3" in refusal(root)
    assert read(root, num_classes=2)[2] == ("Oslo", "Rome")
    assert read(root, root, num_classes=3)[2] == ("ant", "bee", "cat")
    sorted_by_day = [
        (name.replace("/", f"/day {n}/"), 0, c) for n, (name, _, c) in enumerate(images())
    ]
    assert read(write_folders(tmp_path / "days", sorted_by_day))[2] == ("ant", "bee", "cat")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("0.jp2", "JPEG2000"),
        ("img1", "JPEG"),
        ("x.jpg_large", "JPEG"),
        ("0.HEIC", "HEIF"),
        ("0.avif", "AVIF"),
    ],
)
def test_a_class_is_read_whatever_its_files_are(tmp_path, name, kind):
    pillow_heif.register_heif_opener()
    picture = smooth(32, 32)
    write(tmp_path / "boots" / name, encoded(picture, kind))
    write(tmp_path / "hats/0.png", encoded(picture))
    (ours, theirs), _, classes = read(tmp_path)
    assert classes == ("boots", "hats")
    assert np.abs(np.subtract(ours, theirs)).mean() < 5


def test_a_class_that_cannot_be_read_is_not_left_out_quietly(tmp_path):
    write_folders(tmp_path, [*images(), ("scans/0.dcm", 0, bytes(200))])
    assert "scans/ (0.dcm) are in an unsupported format" in refusal(tmp_path)


def test_a_wide_photo_is_seen_whole(tmp_path):
    for n, name in enumerate(["left", "right"]):
        photo = np.zeros((160, 480, 3), np.uint8)
        photo[:, n * 420 : n * 420 + 60] = 255
        write(tmp_path / name / "0.png", encoded(photo))
    data = opened(tmp_path, tmp_path)
    expected = np.asarray(Image.fromarray(photo).resize((224, 224), Image.BOX)).transpose(2, 0, 1)
    assert (real_rows(data.validation.batches())[0][1] == expected).all()
    assert (np.array(read(tmp_path)[0][1]) == expected).all()
    assert not np.any(read(tmp_path, image_fit="crop")[0])
    assert np.any(read(tmp_path, image_shape=112)[0])


@pytest.mark.parametrize("bits", slow_except([8, 12, 16], 12))
@pytest.mark.parametrize(
    ("kind", "channels"), [(".png", 1), (".tiff", 1), (".png", 3), (".tiff", 3)]
)
def test_16_bit_images_are_scaled_by_their_range_in_training_and_after(
    tmp_path, bits, kind, channels
):
    import cv2

    plain = [pixels(n)[..., :channels].squeeze() for n in range(4)]
    for n, each in enumerate(plain):
        deep = cv2.imencode(kind, each.astype(np.uint16) << bits - 8)[1].tobytes()
        write(tmp_path / "deep" / "ab"[n % 2] / f"{n}{kind}", deep)
        write(
            tmp_path / "plain" / "ab"[n % 2] / f"{n}.png", cv2.imencode(".png", each)[1].tobytes()
        )
    assert read(tmp_path / "deep") == read(tmp_path / "plain")
    given = {"network": "mlp", "epochs": 1, "validation_folds": 0, "report": False}
    model = mxtrain.load(
        mxtrain.fit(train=tmp_path / "deep", output=tmp_path / "job", **given).model_dir
    )
    np.testing.assert_array_equal(
        model.predict(tmp_path / "deep"), model.predict(tmp_path / "plain")
    )


@pytest.mark.slow
def test_a_truncated_jpeg_is_found_before_training(tmp_path):
    entries = images(900, "JPEG")
    for n in (1, 451):
        cut = [
            (name, y, content[: -40 if at == n else None])
            for at, (name, y, content) in enumerate(entries)
        ]
        with pytest.raises(mxtrain.JobError, match=f"{n:03}.jpg: the JPEG is truncated"):
            opened(write_folders(tmp_path, cut))


def test_records_must_hold_all_the_labels_of_the_list_beside_them(tmp_path):
    flags = [[1, 0, 0], [0, 1, 1], [1, 1, 0]] * 4
    write(
        tmp_path / "a.lst",
        "".join("\t".join(map(str, [n, *row, "x.png"])) + "\n" for n, row in enumerate(flags)),
    )

    def packed(labels):
        entries = [
            (name, y, content) for (name, _, content), y in zip(images(), labels, strict=True)
        ]
        return write_records(tmp_path / "a.rec", entries).parent

    assert "again with --pack-label" in refusal(packed([row[0] for row in flags]), multi_label=True)
    assert "but 1, 0, 0 in a.lst" in refusal(packed(flags[::-1]), multi_label=True)
    assert read(packed(flags), multi_label=True)[1] == flags
