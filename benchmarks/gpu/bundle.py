"""Makes the offline bundle of `scripts/gpu-bundle`: python -m benchmarks.gpu.bundle DIR [MNIST]."""

import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

MOST_BYTES = 58 << 20
ROOT = Path(__file__).parents[2]
# Packages that the GPU machine must already have, and their dependencies.
PRESENT = {"numpy", "opencv-python-headless", "scikit-learn", "rich", "safetensors"}
PRESENT |= {"scipy", "threadpoolctl"}
# For S3, the model hub, tables, HEIC and --config, which no part touches.
UNUSED = {"boto3", "huggingface-hub", "pandas", "pillow-heif", "pyyaml"}
UNUSED |= {"chardet", "clevercsv", "dateparser", "pyarrow", "python-calamine", "python-dateutil"}
FOR_TESTS = ["hypothesis"]
PROJECT = ["pyproject.toml", "benchmarks", "tests", "local_test"]
# MXNet's wheel links to these and does not bring them.
LIBRARIES = ["libgomp.so.1", "libquadmath.so.0"]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
FOR_THE_MACHINE = ["--only-binary=:all:", "--python-version=3.12", "--implementation=cp"]
FOR_THE_MACHINE += [f"--platform=manylinux{glibc}_x86_64" for glibc in ("2014", "_2_27", "_2_28")]


def name_of(requirement):
    """The package name in a requirement or in a wheel's file name."""
    return re.match(r"[A-Za-z][\w.]*(-[A-Za-z][\w.]*)*", requirement)[0].lower().replace("_", "-")


def gather_packages(wheels, packages):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    by_name = {name_of(each): each.partition(";")[0] for each in declared}
    mxnet = by_name.pop("mxnet")  # its metadata would demand numpy 1
    wanted = [each for name, each in by_name.items() if name not in PRESENT | UNUSED]
    for requirements in (["--no-deps", mxnet], [*wanted, *FOR_TESTS]):
        subprocess.run(
            [*PIP, "download", *FOR_THE_MACHINE, "-d", wheels, *requirements], check=True
        )
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", wheels, ROOT], check=True)
    for wheel in wheels.iterdir():
        if name_of(wheel.name) not in PRESENT:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
    # MXNet's wheel keeps its files under .data/purelib, for an installer to move.
    for misplaced in list(packages.glob("*.data/*lib/*")):
        misplaced.rename(packages / misplaced.name)
    shutil.rmtree(packages / "mxnet/include")


def gather_libraries(folder):
    folder.mkdir()
    for name in LIBRARIES:
        found = next(Path("/usr").glob(f"lib*/x86_64-linux-gnu/{name}"), Path("/usr/lib64", name))
        if not found.exists():
            sys.exit(f"{name} is missing here. Run: apt-get install libgomp1 libquadmath0")
        shutil.copy(found, folder)


def main(target, mnist=None):
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        content, archive = Path(scratch, "content"), Path(scratch, "bundle.tar.xz")
        gather_packages(Path(scratch, "wheels"), content / "packages")
        gather_libraries(content / "libraries")
        parts = {name: content / name for name in ("packages", "libraries")}
        parts |= {f"project/{name}": ROOT / name for name in PROJECT}
        parts |= {f"mnist/{file.name}": file for file in (mnist.glob("t10k-*") if mnist else ())}
        # As wheels they would not fit: xz packs MXNet's library a third smaller.
        filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 3}]
        with lzma.open(archive, "wb", filters=filters) as xz, tarfile.open(None, "w", xz) as tar:
            for name, path in parts.items():
                tar.add(
                    path, name, filter=lambda file: None if "__pycache__" in file.name else file
                )
        script = Path(__file__).with_name("run")
        if (size := archive.stat().st_size + script.stat().st_size) > MOST_BYTES:
            sys.exit(
                f"The bundle would be {size / 2**20:.1f} MiB, over the {MOST_BYTES >> 20} allowed."
            )
        for file in (archive, script):
            shutil.copy(file, target)
    print(f"{target} takes {size / 2**20:.1f} MiB. On the GPU machine: bash {target.name}/run")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
