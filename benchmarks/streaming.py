"""How memory and time grow with the number of records, and how soon a large job starts.

Run `python -m benchmarks.streaming [--rounds N]`. It reads one epoch of 10,000 and of 100,000
generated JPEGs of 160 by 128 pixels, from a RecordIO file with no index. Each measurement runs in a
separate process that never imports MXNet, so that the memory is the feed's alone.

It then times a real job on a million records of 32 by 32 pixels up to its first step, with
`recipe=plain` and with `recipe=auto`. The files have just been written, so they are normally in the
page cache. Results are medians of 5 rounds by default.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mxtrain.job.channels import Channel, Channels
from mxtrain.job.logs import log
from tests.support.datasets import open_data

FEW, MANY, MILLION = 10_000, 100_000, 1_000_000


def _stream(path: Path) -> None:
    """One whole epoch, opening included."""
    log.disabled = True  # with no network to feed, it would warn of waiting for data
    start = time.perf_counter()
    channels = Channels(path.parent, {"train": Channel("train", path)})
    data = open_data(channels, image_shape=(3, 64, 64), augmentation_type="crop", resize=72)
    opened = time.perf_counter()
    count = sum(int(batch.real.sum()) for batch in data.feed.batches(0, data.steps_per_epoch))
    seconds = time.perf_counter() - opened
    data.close()
    # Not getrusage: its peak is inherited from the parent process.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert peak
    facts = {"peak MiB": int(peak[1]) / 1024, "µs a sample": seconds / count * 1e6}
    print(json.dumps(facts | {"seconds to open": opened - start}))


def _measure(path: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.streaming", "--stream", str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _seconds_to_first_step(path: Path, output: Path, recipe: str) -> float:
    command = [sys.executable, "-m", "mxtrain", "local", "--channel", f"train={path}"]
    command += ["--set", "log_interval=1", "--set", "network=mlp", "--output", str(output)]
    command += ["--recipe", recipe]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout
        stepped = any("Epoch[0]" in line for line in job.stdout)
        seconds = time.perf_counter() - start
        job.terminate()
        job.communicate()
    if not stepped:
        raise SystemExit(f"The job ended before its first step: {' '.join(command)}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stream", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stream:
        return _stream(options.stream)
    from benchmarks.feed import made_photo, write_records

    with tempfile.TemporaryDirectory() as scratch:
        photos = [made_photo(seed, 160, 128) for seed in range(64)]
        paths = [Path(scratch, f"{count}.rec") for count in (FEW, MANY)]
        for path in paths:
            write_records(path, photos, int(path.stem), indexed=False)
        rounds = [[_measure(path) for path in paths] for _ in range(options.rounds)]
        print(f"{'records':18}{FEW:10,}{MANY:10,}     ratio (medians)")
        for key in rounds[0][0]:
            few, many = (statistics.median(pair[side][key] for pair in rounds) for side in (0, 1))
            ratio = statistics.median(pair[1][key] / pair[0][key] for pair in rounds)
            print(f"{key:18}{few:10.2f}{many:10.2f}{ratio:10.2f}", flush=True)

        large = Path(scratch, "million.rec")
        write_records(large, [made_photo(seed, 32, 32) for seed in range(64)], MILLION, False)
        size = f"{MILLION:,} records, {large.stat().st_size / 1e9:.1f} GB, no index"
        for recipe in ("plain", "auto"):
            folders = (Path(scratch, f"{recipe}{n}") for n in range(options.rounds))
            times = [_seconds_to_first_step(large, folder, recipe) for folder in folders]
            print(f"{size}, recipe={recipe}: first step after {statistics.median(times):.1f} s")


if __name__ == "__main__":
    main()
