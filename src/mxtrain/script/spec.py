"""What the supervisor tells a script's processes about their job."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

SPEC_VARIABLE = "MXTRAIN_SCRIPT"


@dataclass(frozen=True)
class ScriptSpec:
    program: str
    """The script's path, relative to `code`."""
    code: str
    """The folder that the script runs in."""
    source: str | None
    """Where the code comes from, if that folder is empty."""
    arguments: list[str]
    """Command-line arguments, passed after the hyperparameters."""
    interface: str
    requirements: str | None
    wants_servers: bool
    mpi: bool = False
    """Whether the script runs once for each MPI rank."""
    trains: bool = True
    """False on a host outside the instance groups that train."""

    @classmethod
    def of_this_job(cls) -> "ScriptSpec":
        return cls(**json.loads(os.environ[SPEC_VARIABLE]))

    @property
    def file(self) -> Path:
        return Path(self.code, self.program)
