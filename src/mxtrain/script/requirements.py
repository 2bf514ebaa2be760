"""A script's own virtual environment, and its requirements, which never replace MXNet or numpy.

The environment sees all of mxtrain's packages and changes none. So requirements need no root, a
local job leaves the user's packages alone, and every Python process of the script gets our guards.
"""

import collections
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import log
from mxtrain.script.old_packages import needs_old_protobuf, old_packages_for
from mxtrain.script.old_pins import MXNET_VERSION, lower_limits
from mxtrain.script.pip_errors import explain_failure
from mxtrain.script.spec import ScriptSpec

_HOOKS = ("mxtrain.script.inside.old_names", "mxtrain.script.old_pins")
_REFUSES_OLD_METADATA = (24, 1)
_BUILDS_WHEELS = (70, 1)  # the first setuptools that builds wheels without the wheel package
# pip would report an ERROR for each of mxtrain's packages that needs another version. In a config
# file, the value of no-warn-conflicts is inverted: false turns the warning off.
_PIP_SETTINGS = "[global]\ndisable-pip-version-check = true\nno-warn-conflicts = false\n"
# pip's noise about one of mxtrain's packages, which the script's version only shadows.
_NOT_UNINSTALLED = re.compile(
    r"\s*(Attempting uninstall|Found existing installation|Not uninstalling|Can't uninstall)\b"
)


class ScriptVenv:
    def __init__(self, status_dir: Path) -> None:
        self.folder = status_dir.with_name("python")
        self.python = self.folder / "bin" / "python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": self.folder}))
        self.constraints = self.folder / "constraints.txt"

    def create(self) -> None:
        venv.create(self.folder, symlinks=True)
        ours = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            ours.insert(0, site.getusersitepackages())
        lines = [f"import site; site.addsitedir({folder!r})" for folder in ours]
        # Added before anything is installed, since pip and old setup.py files need the hooks too.
        lines += [f"import {name} as m; m.install()" for name in _HOOKS]
        self.at_startup("1-packages", *lines)
        for name in ("pip", "pip3"):
            pip = self.python.with_name(name)
            pip.write_text(
                f"#!{self.python}\nimport runpy\nrunpy.run_module('pip', None, '__main__')\n"
            )
            pip.chmod(0o755)
        (self.folder / "pip.conf").write_text(_PIP_SETTINGS)

    def add_guards(self) -> None:
        self.at_startup("2-guards", "import mxtrain.script.inside.guards as m; m.install()")

    def at_startup(self, name: str, *lines: str) -> None:
        """Write a .pth file. Python reads them in the order of their names."""
        (self.packages / f"mxtrain-{name}.pth").write_text("\n".join(lines) + "\n")

    def variables(self) -> dict[str, str]:
        path = [self.python.parent, Path(sys.executable).parent, os.environ.get("PATH", os.defpath)]
        constraints = [self.constraints.as_uri(), *os.environ.get("PIP_CONSTRAINT", "").split()]
        return {
            "PATH": os.pathsep.join(map(str, path)),
            "VIRTUAL_ENV": str(self.folder),
            "PIP_CONSTRAINT": " ".join(constraints),
        }


def install_for(
    spec: ScriptSpec, script_venv: ScriptVenv, *, requirements: bool, package: bool
) -> None:
    file, code = _requirements_file(spec), Path(spec.code)
    if old_packages := old_packages_for(code):
        script_venv.at_startup("0-old-packages", str(old_packages))
    _pin_mxnet_and_numpy(script_venv)
    if requirements and file:
        _install(script_venv, file.name, ["--requirement", str(file)], code)
    if package:
        _install_package(spec, script_venv)
    if needs_old_protobuf(script_venv.packages):
        _install(script_venv, "protobuf 3, which those packages need", ["protobuf<3.21"], code)


def _pin_mxnet_and_numpy(script_venv: ScriptVenv) -> None:
    """Tell pip that `mxnet` is installed, whatever the build, and pin both it and numpy."""
    record = script_venv.packages / f"mxnet-{MXNET_VERSION}.dist-info"
    record.mkdir()
    text = f"Metadata-Version: 2.1\nName: mxnet\nVersion: {MXNET_VERSION}\n"
    (record / "METADATA").write_text(text)
    (record / "RECORD").touch()  # makes a script's `pip uninstall mxnet` a successful no-op
    pins = [f"numpy=={metadata.version('numpy')}", f"mxnet=={MXNET_VERSION}", *lower_limits()]
    if _version_of("pip") < _REFUSES_OLD_METADATA:  # scripts often begin by upgrading it
        pins.append("pip<{}.{}".format(*_REFUSES_OLD_METADATA))
    script_venv.constraints.write_text("\n".join(pins) + "\n")


def _install_package(spec: ScriptSpec, script_venv: ScriptVenv) -> None:
    options = [] if _needs_build_environment(Path(spec.code)) else ["--no-build-isolation"]
    # pip builds in the source folder, which the hosts of a local job share.
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(spec.code, Path(scratch, "code"), ignore_dangling_symlinks=True)
        _install(script_venv, "setup.py", [*options, "."], copy)


def _requirements_file(spec: ScriptSpec) -> Path | None:
    file = Path(spec.code, spec.requirements or "requirements.txt")
    if spec.requirements and not file.is_file():
        raise UserError(
            f"sagemaker_requirements={excerpt(spec.requirements)} is not a file in {spec.code}. "
            "Use a path relative to the source folder."
        )
    return file if file.is_file() else None


def _needs_build_environment(code: Path) -> bool:
    """Whether to use build isolation, which needs downloads that an offline job cannot make."""
    return _version_of("setuptools") < _BUILDS_WHEELS or (code / "pyproject.toml").exists()


def _version_of(package: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, metadata.version(package).split(".")[:2]))
    except metadata.PackageNotFoundError:
        return ()


def _install(script_venv: ScriptVenv, what: str, arguments: list[str], folder: Path) -> None:
    log.info("Installing %s", what)
    command = [str(script_venv.python), "-P", "-m", "pip", "install", "--no-input"]
    output: collections.deque[str] = collections.deque(maxlen=2000)
    with subprocess.Popen(
        [*command, *arguments],
        cwd=folder,
        env=os.environ | script_venv.variables() | _private_index(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as pip:
        for line in pip.stdout or ():
            if not _NOT_UNINSTALLED.match(line):
                output.append(line)
                log.info("pip: %s", line.rstrip())
    if pip.returncode:
        raise UserError(explain_failure(what, "".join(output)))
    if (script_venv.packages / "mxnet" / "libmxnet.so").exists():
        raise UserError(
            f"A package in {what} installs a build of MXNet that would replace the job's. Remove "
            "that package, or require plain mxnet instead."
        )


def _private_index() -> dict[str, str]:
    """The AWS CodeArtifact index, as a variable so that its token stays out of process lists."""
    if not os.environ.get("CA_REPOSITORY_ARN"):
        return {}
    from sagemaker_training.modules import _get_codeartifact_index

    try:
        return {"PIP_INDEX_URL": _get_codeartifact_index()}
    except Exception as error:  # the toolkit raises nothing narrower
        raise UserError(
            f"Cannot use the repository in CA_REPOSITORY_ARN: {error.__context__ or error}. "
            "Check the ARN, and that the job's role can read the repository."
        ) from None
