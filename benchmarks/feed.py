"""Images a second from mxtrain's feed, ImageRecordIter and Gluon's DataLoader.

Run `python -m benchmarks.feed [--photos FOLDER]`. The default photos are generated JPEGs of 500 by
400 pixels. All readers get the same RecordIO file and the same number of threads. They shuffle,
crop at random to 224 pixels, flip, and deliver complete batches in memory. Both a random resized
crop and a resize to 256 with a random crop are timed.

ImageRecordIter uses at most half as many threads as there are CPUs, so it is also run with one
iterator per CPU. JPEG decoding alone shows the ceiling. Results are medians of 5 alternating rounds
by default, after one round of warm-up.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mxtrain.job.channels import Channel, Channels
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.mxnet_import import mx
from tests.support.datasets import open_data

BATCH, SIDE, RESIZE = 64, 224, 256
_DISTINCT_PHOTOS = 256

Epoch = Callable[[], Iterator[Any]]


def made_photo(seed: int, width: int = 500, height: int = 400) -> bytes:
    """Detail at every scale, so that it compresses as a photo does."""
    random = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), 128, np.float32)
    for cell, strength in ((128, 45), (32, 22), (8, 12), (2, 7)):
        size = (height // cell + 2, width // cell + 2)
        layer = random.normal(0, strength, (*size, 1)) + random.normal(0, strength / 4, (*size, 3))
        pixels += cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC)
    return _jpeg(pixels.clip(0, 255).astype(np.uint8))


def _jpeg(pixels: Any) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def write_records(path: Path, photos: list[bytes], count: int, indexed: bool = True) -> None:
    index = [str(path.with_suffix(".idx"))] if indexed else []
    kind = mx.recordio.MXIndexedRecordIO if indexed else mx.recordio.MXRecordIO
    writer = kind(*index, str(path), "w")
    for number, photo in zip(range(count), itertools.cycle(photos)):
        record = mx.recordio.pack(mx.recordio.IRHeader(0, number % 10, number, 0), photo)
        if indexed:
            writer.write_idx(number, record)
        else:
            writer.write(record)
    writer.close()


def _mxtrain(path: Path, resized_crop: bool) -> Epoch:
    crop = {"random_resized_crop": True} if resized_crop else {"random_crop": True}
    data = open_data(
        Channels(path.parent, {"train": Channel("train", path)}),
        **{"batch_size": BATCH, "image_shape": (3, SIDE, SIDE), "resize": RESIZE},
        **{"random_flip": True, **crop},
    )
    return lambda: (batch.inputs["data"] for batch in data.feed.batches(0, data.steps_per_epoch))


def _record_iter(path: Path, resized_crop: bool, equal_threads: bool) -> Epoch:
    crop: dict[str, Any] = {"resize": RESIZE, "rand_crop": True}
    if resized_crop:
        crop = {"random_resized_crop": True, "min_random_area": 0.08, "max_random_area": 1.0}
        crop |= {"min_aspect_ratio": 3 / 4, "max_aspect_ratio": 4 / 3}
    # ImageRecordIter silently uses at most half as many threads as there are CPUs. For an equal
    # thread count, several iterators share the file.
    parts = usable_cpus() if equal_threads else 1
    readers = [
        mx.io.ImageRecordIter(
            path_imgrec=str(path),
            path_imgidx=str(path.with_suffix(".idx")),
            data_shape=(3, SIDE, SIDE),
            batch_size=BATCH,
            shuffle=True,
            rand_mirror=True,
            inter_method=cv2.INTER_LINEAR,
            preprocess_threads=usable_cpus() // parts,
            num_parts=parts,
            part_index=part,
            round_batch=False,
            dtype="uint8",
            verbose=False,
            **crop,
        )
        for part in range(parts)
    ]

    def epoch() -> Iterator[Any]:
        # They start to read ahead when reset, so that must be inside the timing.
        for reader in readers:
            reader.reset()
        for batch in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*readers))):
            batch.data[0].wait_to_read()
            yield batch.data[0]

    return epoch


def _data_loader(path: Path, resized_crop: bool) -> Epoch:
    transforms = mx.gluon.data.vision.transforms
    steps = [transforms.RandomResizedCrop(SIDE)]
    if not resized_crop:
        crop = mx.gluon.nn.Lambda(lambda image: mx.image.random_crop(image, (SIDE, SIDE))[0])
        steps = [transforms.Resize(RESIZE, keep_ratio=True), crop]
    transform = transforms.Compose([*steps, transforms.RandomFlipLeftRight()])
    images = mx.gluon.data.vision.ImageRecordDataset(str(path)).transform_first(transform)
    loader = mx.gluon.data.DataLoader(images, BATCH, shuffle=True, num_workers=usable_cpus())

    def epoch() -> Iterator[Any]:
        for data, _ in loader:
            data.wait_to_read()
            yield data

    return epoch


def _decoding_alone(photos: list[bytes], count: int) -> Epoch:
    """The ceiling: nothing but decoding each JPEG at full size."""

    def decode(some: list[bytes]) -> Any:
        for photo in some:
            cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)
        return some

    def epoch() -> Iterator[Any]:
        with ThreadPoolExecutor(usable_cpus()) as pool:
            starts = range(0, count, BATCH // 2)
            parts = ([photos[n % len(photos)] for n in range(s, s + BATCH // 2)] for s in starts)
            yield from pool.map(decode, parts)

    return epoch


def _rate(epoch: Epoch) -> float:
    start = time.perf_counter()
    count = sum(len(batch) for batch in epoch())
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; default: generated ones")
    parser.add_argument("--images", type=int, default=1024, help="records read in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.photos:
        files = sorted(
            f for f in options.photos.rglob("*") if f.suffix.lower() in (".jpg", ".jpeg")
        )
        photos = [file.read_bytes() for file in files[: options.images]]
    else:
        photos = [made_photo(seed) for seed in range(_DISTINCT_PHOTOS)]
    if not photos:
        parser.error(f"{options.photos} contains no JPEGs")
    print(f"{usable_cpus()} threads, photos of {statistics.mean(map(len, photos)) / 1000:.0f} kB")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "photos.rec")
        write_records(path, photos, options.images)
        for title, resized_crop in (("random resized crop", True), ("resize, random crop", False)):
            readers = {
                "mxtrain": _mxtrain(path, resized_crop),
                "Gluon DataLoader": _data_loader(path, resized_crop),
                "ImageRecordIter, just one": _record_iter(path, resized_crop, False),
                "ImageRecordIter, one a CPU": _record_iter(path, resized_crop, True),
                "decoding alone": _decoding_alone(photos, options.images),
            }
            # The first round warms up, and is dropped.
            rounds = [[*map(_rate, readers.values())] for _ in range(options.rounds + 1)][1:]
            print(f"{title}: images a second, and mxtrain's ratio to it (medians; range)")
            for place, name in enumerate(readers):
                rate = statistics.median(lr_mults[place] for lr_mults in rounds)
                ratios = sorted(lr_mults[0] / lr_mults[place] for lr_mults in rounds)
                spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
                print(f"  {name:28}{rate:7,.0f}{statistics.median(ratios):7.2f}  ({spread})")


if __name__ == "__main__":
    main()
