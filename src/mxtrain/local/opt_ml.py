"""Runs a command with /opt/ml linked to its host's tree: `opt_ml COMMAND...`.

Scripts hard-code that path. The link is made in the host's own mount namespace, so
nothing changes for the rest of the machine, and no privilege is needed.
"""

import ctypes
import os
import sys
from pathlib import Path

from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths

_OPT = Path("/opt")
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


def link_opt_ml(tree: Path) -> None:
    needed = [tree, Path.cwd(), Path(sys.prefix), *Paths(tree).channels.glob("*")]
    if inside := [path for path in needed if path.resolve().is_relative_to(_OPT / "ml")]:
        raise OSError(f"that would hide {inside[0].resolve()}")
    _enter_namespace()
    entries = [entry for entry in os.scandir(_OPT) if entry.name != "ml"]
    links = {entry.name: Path(entry).readlink() for entry in entries if entry.is_symlink()}
    folders = {entry.name for entry in entries if entry.is_dir()}
    hidden = Path(f"/proc/self/fd/{os.open(_OPT, os.O_PATH)}")
    # /opt may be read-only, so it is covered by a copy that has room for one more entry.
    _call("mount", b"tmpfs", bytes(_OPT), b"tmpfs", 0, b"mode=755")
    try:
        for name in (entry.name for entry in entries):
            if name in links:
                (_OPT / name).symlink_to(links[name])
                continue
            (_OPT / name).mkdir() if name in folders else (_OPT / name).touch()
            _call("mount", bytes(hidden / name), bytes(_OPT / name), None, _MS_BIND | _MS_REC, None)
        (_OPT / "ml").symlink_to(tree)
    except OSError:
        _call("umount2", bytes(_OPT), _MNT_DETACH)
        raise


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    # In a user namespace, root would lose its access to other users' files.
    _call("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if user else 0))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)  # or the machine would see ours


def _call(function: str, *arguments: bytes | int | None) -> None:
    if getattr(_libc, function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def main() -> None:
    try:
        link_opt_ml(Paths.from_environment().root)
    except OSError as error:
        start_logging("local")
        log.warning(
            "Cannot link /opt/ml to this job (%s). That matters only if your script hard-codes "
            "a path such as /opt/ml/model. If it does, use --image, or take the folders from the "
            "SM_ variables.",
            error,
        )
    os.execv(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
