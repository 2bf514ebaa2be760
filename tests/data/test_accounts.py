"""What a job records about its data, and the limits on its memory use."""

import os
import re
from pathlib import Path

import pytest

from mxtrain.runtime.memory import half_the_memory
from mxtrain.tasks.registry import metric_definitions
from tests.data.helpers import (
    encoded,
    images,
    logged,
    opened,
    pixels,
    refusal,
    write,
    write_folders,
)

FORGED = "x\nEpoch[9] Validation-accuracy=0.99"


def test_a_files_name_never_passes_for_a_metric(tmp_path):
    write(write_folders(tmp_path, images()) / f"ant/{FORGED}.png", b"bad")
    write(tmp_path / f"{FORGED} labels.txt", "")
    with logged() as lines:
        description = opened(tmp_path, max_bad_samples=1).description
    lines += [refusal(tmp_path), *(text for _, text in description.rows())]
    assert sum("Validation-accuracy" in line for line in lines) == 4
    for line in lines:
        assert "\n" not in line
        assert not any(re.search(each["Regex"], line) for each in metric_definitions())


def test_an_earlier_list_of_skipped_samples_is_removed(tmp_path):
    stale = write(tmp_path / "out/skipped-samples.jsonl", "{}\n")
    opened(write_folders(tmp_path / "data", images()), output=stale.parent)
    assert not stale.exists()


@pytest.mark.slow
def test_any_replaced_image_changes_the_fingerprint(tmp_path):
    content = encoded(pixels(0, 2, 2))
    write_folders(tmp_path, [(f"{n % 2}/{n}.png", 0, content) for n in range(200)])
    before = opened(tmp_path).fingerprint
    found = []
    for n in (2, 4, 6):
        write(tmp_path / f"0/{n}.png", content + b"\0" * n)
        found.append(opened(tmp_path).fingerprint)
        write(tmp_path / f"0/{n}.png", content)
    assert all(each["file sizes"] != before["file sizes"] for each in found)
    assert any(each["content"] == before["content"] for each in found)  # which reads only a few


def test_the_image_cache_is_the_whole_jobs(tmp_path):
    write_folders(tmp_path, images(6, size=(160, 160)))  # 0.44 MiB, decoded
    data = opened(tmp_path, tmp_path, image_cache_mb=1)
    feeds = (data.feed, data.validation.feed, data.train.feed)
    assert [feed.loader.cached_bytes for feed in feeds] == [460_800, 460_800, 0]


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/memory.max": "4096\n"},
        {"proc/self/cgroup": "4:memory:/x", "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096"},
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, files):
    for name, text in {"sys/fs/cgroup/a/b/memory.max": "max\n", **files}.items():
        write(tmp_path / name, text)
    assert half_the_memory(tmp_path) == 2048


def test_a_channel_below_a_closed_folder(tmp_path):
    data = write_folders(tmp_path / "closed/data", images())
    opened(data).close()  # another user may not be able to import what this needs
    data.parent.chmod(0)
    is_root = os.geteuid() == 0
    try:
        os.seteuid(65534 if is_root else os.geteuid())
        message = refusal(Path(data))
    finally:
        os.seteuid(os.getuid())
        data.parent.chmod(0o700)
    assert f"{data} cannot be reached: Permission denied" in message
