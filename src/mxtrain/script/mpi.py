"""Open MPI without ssh: its daemons and its ranks are all children of the supervisors.

The leader runs mpirun. Instead of ssh, mpirun calls a stub, and the other host's supervisor starts
the daemon. Instead of a rank, each daemon starts a stub too, and the supervisor starts the real
rank with the stub's environment. So Open MPI connects the ranks, while the supervisor handles their
signals, output and exit codes.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mxtrain.job.errors import JobError, UserError, excerpt
from mxtrain.job.logs import log
from mxtrain.runtime.interfaces import interface_of
from mxtrain.script import mpi_stub
from mxtrain.script.execute import AFFINITY_VARIABLE
from mxtrain.supervisor.addresses import LOOPBACK_VARIABLE
from mxtrain.supervisor.children import Child
from mxtrain.supervisor.launcher import AttemptContext
from mxtrain.supervisor.outcome import Outcome

OPTIONS_KEY = "sagemaker_mpi_custom_mpi_options"
# Set as environment variables, so that the user's mpirun options override them.
_DEFAULTS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_mapping_policy": "slot",
    # A waiting rank spins, and would take CPU time from the rank it is waiting for.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Containers may not read each other's memory.
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "NCCL_MIN_NRINGS": "4",
    "NCCL_DEBUG": "INFO",
}
_LAUNCH_PARAMETERS = {
    "plm": "rsh",
    "plm_rsh_no_tree_spawn": "1",
    "plm_rsh_pass_environ_mca_params": "0",
    "orte_leave_session_attached": "1",
    "orte_keep_fqdn_hostnames": "1",
    "if_base_do_not_resolve": "1",
}
_OWN_PARAMETER = re.compile(r"plm(_rsh_\w+)?|(btl|oob)_tcp_if_(in|ex)clude|orte_rsh_agent")
_PLACEMENT = re.compile(r"--?(np?|c|N|H|host|hostfile|machinefile|npernode|pernode|app)|:")


def check_installed() -> None:
    if missing := [name for name in ("mpirun", "orted", "cc") if not shutil.which(name)]:
        raise UserError(
            f"sagemaker_mpi_enabled needs Open MPI 4 and a C compiler, but {missing[0]} was not "
            "found. Install them, or use an image (--image for a local job)."
        )


def parse_options(text: str) -> list[str]:
    """The user's options for mpirun, split at spaces as on AWS's images."""
    words, options = iter(text.split()), []
    for word in words:
        if _PLACEMENT.fullmatch(word):
            raise UserError(
                f"{OPTIONS_KEY} contains {excerpt(word)}, but the job assigns ranks to hosts "
                "itself. Remove it, and set processes_per_host or sagemaker_mpi_num_processes."
            )
        if word.partition("=")[0] == "--NCCL_DEBUG":
            options += ["-x", f"NCCL_DEBUG={word.partition('=')[2] or next(words, 'INFO')}"]
        elif re.fullmatch("--?g?mca", word):
            name, value = next(words, ""), next(words, "")
            if not value:
                raise UserError(f"{OPTIONS_KEY}: {word} needs a name and a value.")
            if name in _LAUNCH_PARAMETERS or _OWN_PARAMETER.fullmatch(name):
                log.warning("The MPI option %s is ignored: the job connects its hosts itself", name)
            else:
                options += [word, name, value]
        elif word == "-x":
            options += [word, next(words, "")]
        else:
            options.append(word)
    return options


class OpenMpi:
    """This host's Open MPI daemon (mpirun on the leader), and the stubs that it starts."""

    def __init__(
        self, context: AttemptContext, variables: dict[str, str], options: list[str]
    ) -> None:
        self._context = context
        self._folder = context.children.scratch / "mpi"
        self._folder.mkdir()
        self._preload = _compile_preload(self._folder)
        self._stubs: dict[int, int] = {}
        """The process id of each rank's stub."""
        self._ranks = len(context.rendezvous.ranks_on(context.hosts.current))
        if not (interface := interface_of(context.address)):
            raise JobError(
                f"MPI needs a network interface whose first address is {context.address}, but this "
                "host has none."
            )
        self._per_host = {
            mpi_stub.FOLDER_VARIABLE: str(self._folder),
            "MXTRAIN_MPI_ADDRESS": context.address,
            "MXTRAIN_MPI_HOST": context.hosts.current,
            "OMPI_MCA_oob_tcp_if_include": interface,
            "OMPI_MCA_btl_tcp_if_include": interface,
            "OMPI_MCA_btl_tcp_disable_family": "6",
            "OMPI_MCA_oob_tcp_disable_ipv6_family": "1",
            # In /dev/shm, a killed rank's shared memory files would be left behind.
            "OMPI_MCA_btl_vader_backing_directory": str(self._folder),
        }
        defaults = _DEFAULTS | {"NCCL_SOCKET_IFNAME": f"={interface}"}
        self._variables = self._for_this_host(defaults | variables)
        self._daemon: Child | None = None
        if context.hosts.rank == 0:
            self._start_mpirun(options)

    def daemon_requests(self) -> Iterator[dict[str, Any]]:
        """Yield mpirun's would-be ssh calls: a `host`, and a `line` for its `start_daemon`."""
        return self._take("daemon")

    def start_daemon(self, line: str) -> None:
        words = shlex.split(line)
        first = next(index for index, word in enumerate(words) if Path(word).name == "orted")
        self._start(["orted", *words[first + 1 :]])

    def new_ranks(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each rank that the daemon has requested since the last call, with its variables."""
        for request in self._take("rank"):
            variables = self._for_this_host(request["variables"])
            variables[AFFINITY_VARIABLE] = json.dumps(request["cpus"])
            if os.environ.get(LOOPBACK_VARIABLE) == "1":
                del variables["MXTRAIN_MPI_HOST"]  # a script could not resolve that name
            rank = int(variables["OMPI_COMM_WORLD_RANK"])
            if rank not in self._context.rendezvous.ranks_on(self._context.hosts.current):
                raise UserError(
                    f"mpirun put rank {rank} on this host, but the job fills its hosts in order. "
                    f"Remove -map-by and -rank-by from {OPTIONS_KEY}."
                )
            self._stubs[rank] = request["pid"]
            yield rank, variables

    def release(self, rank: int) -> None:
        """Tell Open MPI that this rank has exited with code 0."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._stubs[rank], signal.SIGUSR1)

    def failure(self) -> Outcome | None:
        host, daemon = self._context.hosts.current, self._daemon
        has_started = len(self._stubs) == self._ranks
        if daemon and daemon.exit_code is not None and (daemon.exit_code or not has_started):
            crashed = daemon.crashed
            message = daemon.describe_exit()
            if not has_started and not crashed:
                message = f"MPI did not start; check {OPTIONS_KEY}. {message}"
            # The daemon also exits when a rank or another host's daemon has failed.
            is_effect = not crashed and (has_started or self._context.hosts.rank > 0)
            return Outcome.failure(host, message, retryable=crashed, is_effect=is_effect)
        return None

    def _for_this_host(self, variables: dict[str, str]) -> dict[str, str]:
        """Restore this host's variables, since mpirun sends the leader's values to every host."""
        others = [each for each in variables.get("LD_PRELOAD", "").split(":") if each]
        preloads = dict.fromkeys([self._preload, *others])
        return variables | self._per_host | {"LD_PRELOAD": ":".join(preloads)}

    def _start_mpirun(self, options: list[str]) -> None:
        # mpirun splits its ssh command at spaces, which the real paths may contain.
        (self._folder / "python").symlink_to(sys.executable)
        (self._folder / "stub.py").symlink_to(mpi_stub.__file__)
        ssh = f"{self._folder}/python -I -S {self._folder}/stub.py ssh"
        parameters = _LAUNCH_PARAMETERS | {"plm_rsh_agent": ssh}
        hosts = self._context.rendezvous.hosts
        slots = ",".join(f"{host}:{hosts.count(host)}" for host in dict.fromkeys(hosts))
        command = ["mpirun", "--allow-run-as-root", "--host", slots, "-np", str(len(hosts))]
        command += [word for pair in parameters.items() for word in ("--mca", *pair)]
        self._start([*command, *options, sys.executable, "-I", "-S", mpi_stub.__file__, "rank"])

    def _start(self, command: list[str]) -> None:
        self._daemon = self._context.children.start(command[0], command, self._variables)

    def _take(self, kind: str) -> Iterator[dict[str, Any]]:
        for file in sorted(self._folder.glob(f"{kind}-*.json")):
            request = json.loads(file.read_text())
            file.unlink()
            yield request


def _compile_preload(folder: Path) -> str:
    """Compile the preload library. Each job does this, because mxtrain's wheel is pure Python."""
    library, source = folder / "preload.so", Path(__file__).with_name("mpi_preload.c")
    command = ["cc", "-shared", "-fPIC", "-o", str(library), str(source), "-ldl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise JobError(f"cc cannot compile {source}. Is libc6-dev installed?\n{done.stderr[-700:]}")
    return str(library)
