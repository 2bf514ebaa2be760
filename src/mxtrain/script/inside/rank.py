"""Runs a Python script as an MPI rank: `rank SCRIPT ARGUMENT...` or `rank -m MODULE ARGUMENT...`.

An exiting rank waits for all others in MPI's shutdown, so it must report its exit code earlier.
"""

import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from mxtrain.script.status_dir import StatusDir


def main() -> None:
    is_module = sys.argv[1] == "-m"
    del sys.argv[:2]  # up to the -m or the --
    try:
        if is_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            _run_file(Path(sys.argv[0]))
    except SystemExit as request:
        if request.code and (status_dir := StatusDir.of_this_job()):
            status_dir.set(exit_code=request.code & 255 if isinstance(request.code, int) else 1)
        raise


def _run_file(file: Path) -> None:
    """Run a file as Python would. runpy changes sys.argv, and removes `__main__` before exit."""
    sys.path.insert(0, str(file.resolve().parent))
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = str(file.absolute())
    SourceFileLoader("__main__", script.__file__).exec_module(script)


if __name__ == "__main__":
    main()
