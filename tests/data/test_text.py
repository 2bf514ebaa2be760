import gzip
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.data.text import read_lines
from tests.data.helpers import (
    images,
    logged,
    quick,
    read,
    refusal,
    write,
    write_folders,
)
from tests.support.marks import slow_except

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = [("hyvä", "yö", "ääni"), ("ação", "não"), ("Größe", "µm"), ("crème brûlée", "pâté")]
WESTERN += [("café", "thé"), ("£5", "£7"), ("it\u2019s", "m²")]


def table(names, rows=60):
    return "".join(f"{n % 5}.5,{n * 7 % 256},{names[n % len(names)]}\n" for n in range(rows))


def text_of(path, encoding=None):
    return "".join(read_lines(str(path), encoding))


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((names, encoding) for names in [("a", "b"), ("é", "ÀÉÎÕÜ")] for encoding in UNICODE),
        *((names, "cp1252") for names in WESTERN),
        (("Москва", "Казань", "Омск"), "cp1251"),
        (("東京", "大阪", "さっぽろ"), "shift_jis"),
        (("バス", "カード"), "shift_jis"),
    ],
)
def test_the_encoding_is_detected(tmp_path, names, encoding):
    assert text_of(write(tmp_path / "a", table(names).encode(encoding))) == table(names)


@pytest.mark.parametrize("encoding", slow_except([*UNICODE, "cp1252"], "utf-8", "cp1252"))
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_accent_at_the_end_of_a_long_file(tmp_path, encoding, pack):
    text = table(["tea"], 20_000) + "1,2,Größe\n"
    assert text_of(write(tmp_path / "a", pack(text.encode(encoding)))) == text


@pytest.mark.parametrize("shift", range(3))
def test_a_letter_across_the_end_of_the_sample(tmp_path, shift):
    text = "1" * shift + ("猫" * 100 + ",1\n") * 300
    assert text_of(write(tmp_path / "a", text)) == text


@quick
@given(st.lists(st.text(st.characters(categories="LNPS"), min_size=1), min_size=1))
def test_utf8_is_never_mistaken_for_another_encoding(tmp_path, names):
    assert text_of(write(tmp_path / "a", table(names))) == table(names)


def test_a_detected_encoding_is_logged_and_the_setting_overrides_it(tmp_path):
    path = write(tmp_path / "a.csv", table(["kočka", "pes"]).encode("cp1250"))
    with logged() as lines:
        assert read(path)[2] == ("koèka", "pes")
        assert read(path, encoding="cp1250")[2] == ("kočka", "pes")
        read(write(tmp_path / "b.csv", table(["kočka", "pes"])))
    (line,) = [line for line in lines if "set encoding" in line]
    assert line == "Reading a.csv as windows-1252. If the text looks garbled, set encoding."
    assert "a.csv is not utf-8 text" in refusal(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.lst", "{n}\t{label}\t{path}\n"),
        ("a.csv", "{path},{label}\n"),
        ("a.manifest", '{{"source-ref": "{path}", "class": "{label}"}}\n'),
    ],
)
def test_the_setting_serves_lists_tables_and_manifests(tmp_path, name, line):
    entries = [(f"写真/{path}", label, content) for path, label, content in images(6)]
    lines = (line.format(n=n, path=e[0], label="犬猫鳥"[e[1]]) for n, e in enumerate(entries))
    write(write_folders(tmp_path, entries) / name, "".join(lines).encode("shift_jis"))
    assert read(tmp_path, encoding="shift_jis")[2] == tuple("犬猫鳥")


def test_folder_names_that_are_not_utf8_are_read_too(tmp_path):
    for name, (_, _, content) in zip((b"th\xe8", b"th\xe9"), images(2), strict=True):
        write(tmp_path / os.fsdecode(name) / "1.png", content)
    assert read(tmp_path)[2] == ("thè", "thé")


def test_a_zero_byte_is_named_by_its_line(tmp_path):
    assert "line 2 is not text" in refusal(write(tmp_path / "a.csv", "1,2,é\n3,4,a\0b\n5,6,é\n"))
