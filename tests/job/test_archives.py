import io
import os
import tarfile
import zipfile

import pytest

from mxtrain.job.archives import unpack_archive
from mxtrain.job.errors import UserError


def write_tar(path, *members):
    """Each member is a name, its content and its other attributes."""
    with tarfile.open(path, "w") as tar:
        for name, content, attributes in members:
            member = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **attributes}.items():
                setattr(member, key, value)
            tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    ("name", "kind", "size", "message"),
    [
        ("../escaped", tarfile.REGTYPE, 1, "outside"),
        ("link", tarfile.SYMTYPE, 0, "link"),
        ("link", tarfile.LNKTYPE, 0, "link"),
        ("fifo", tarfile.FIFOTYPE, 0, "plain files"),
        ("huge", tarfile.REGTYPE, 1 << 32, "limit"),
        ("cut", tarfile.REGTYPE, 1 << 20, "not a complete"),
    ],
)
def test_archives_stay_within_their_folder_and_limits(tmp_path, name, kind, size, message):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = kind, size, "elsewhere"
    (tmp_path / "model.tar").write_bytes(member.tobuf() + bytes(2048))
    with pytest.raises(UserError, match=message):
        unpack_archive(tmp_path / "model.tar", tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} <= {"model.tar", "out"}


def test_code_keeps_its_links_and_executable_bits(tmp_path, caplog):
    archive = write_tar(
        tmp_path / "code.tar",
        ("run.sh", b"echo", {"mode": 0o4755}),
        ("../train.py", b"pass", {}),
        ("lib/soft", b"", {"type": tarfile.SYMTYPE, "linkname": "../run.sh"}),
        ("hard", b"", {"type": tarfile.LNKTYPE, "linkname": "run.sh", "mode": 0o4755}),
        ("venv/python", b"", {"type": tarfile.SYMTYPE, "linkname": str(tmp_path / "python")}),
    )
    unpack_archive(archive, out := tmp_path / "out", is_code=True)
    assert (out / "run.sh").stat().st_mode & 0o7777 == 0o755
    assert (out / "train.py").read_text() == "pass"
    assert (out / "lib/soft").read_text() == (out / "hard").read_text() == "echo"
    assert not os.path.lexists(out / "venv/python")
    assert "'venv/python' is skipped" in caplog.text


def test_a_tar_that_ends_with_a_zip_is_a_tar(tmp_path):
    with zipfile.ZipFile(inner := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", b"x")
    unpack_archive(write_tar(tmp_path / "a.tar", ("a.npz", inner.getvalue(), {})), tmp_path)
    assert (tmp_path / "a.npz").read_bytes() == inner.getvalue()
