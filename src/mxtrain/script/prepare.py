"""A script job's first process: it fetches the code and installs its requirements.

It runs under the supervisor, so a slow download or installation can be stopped, and a failure on
any host ends the whole job.
"""

import logging
import os
import sys
from typing import Any

from mxtrain.gpu.choice import survey_as_variables
from mxtrain.job.config import Hosts, read_channels, read_config, read_hosts
from mxtrain.job.encodings import decode_for_script
from mxtrain.job.errors import some_of
from mxtrain.job.files import cannot_write
from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths
from mxtrain.runtime.builds import prepare_driver_for_script
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.gpus import survey_gpus
from mxtrain.script.entry_point import command_for, entry_kind, is_package
from mxtrain.script.execute import execute, save_command
from mxtrain.script.requirements import ScriptVenv, install_for
from mxtrain.script.source import fetch_code
from mxtrain.script.spec import ScriptSpec
from mxtrain.script.status_dir import StatusDir
from mxtrain.supervisor.outcome import describe_error


def main() -> None:
    status_dir = StatusDir.of_this_job()
    assert status_dir
    try:
        paths = Paths.from_environment()
        hosts = read_hosts(paths)
        start_logging(hosts.current)
        spec = ScriptSpec.of_this_job()
        _prepare(spec, paths, hosts, status_dir)
        if not spec.mpi:
            execute(status_dir)
    except Exception as error:
        status_dir.report_error(describe_error(error, "preparing the script"))
        sys.exit(1)


def _prepare(spec: ScriptSpec, paths: Paths, hosts: Hosts, status_dir: StatusDir) -> None:
    for folder in (paths.code, paths.model, paths.output_data, paths.output / "intermediate"):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(folder, error) from None
    survey = survey_gpus()
    for_driver = prepare_driver_for_script(survey)
    toolkit = _toolkit_environment(spec, paths, hosts, len(survey.gpus))
    if survey.problem:
        log.warning("This host has a GPU that cannot be used: %s", survey.problem)
    names = [key for key in read_config(paths, "hyperparameters") if "sagemaker_" not in key]
    log.info("Hyperparameters (values are not logged): %s", some_of(names, 100) or "none")

    fetch_code(spec)
    kind = entry_kind(spec)
    script_venv = ScriptVenv(status_dir.folder)
    command = command_for(kind, spec, script_venv.python, [*toolkit.to_cmd_args(), *spec.arguments])
    script_venv.create()
    # As on AWS's image, a shell script installs its own requirements.
    install_for(spec, script_venv, requirements=kind != "executable", package=is_package(spec))
    script_venv.add_guards()

    if spec.mpi and kind != "executable":
        arguments = [word for word in command[1:2] if word != "-P"] + command[2:]
        command = [command[0], "-P", "-m", "mxtrain.script.inside.rank", *arguments]
    variables = toolkit.to_env_vars() | survey_as_variables(survey) | for_driver
    wants_servers = spec.wants_servers or (kind == "function" and not spec.mpi)
    save_command(status_dir, command, variables, wants_servers=wants_servers and spec.trains)


class _TruthyDict(dict[str, Any]):
    """Always true, because the toolkit treats an empty dict as missing and then needs the file."""

    def __bool__(self) -> bool:
        return True


def _toolkit_environment(spec: ScriptSpec, paths: Paths, hosts: Hosts, gpus: int) -> Any:
    """AWS's sagemaker-training Environment, which supplies the SM_ variables and the arguments."""
    # The toolkit reads its folders once, on import. At INFO, it logs hyperparameter values.
    os.environ["SAGEMAKER_BASE_DIR"] = str(paths.root)
    logging.getLogger("sagemaker-training-toolkit").setLevel(logging.ERROR)
    from sagemaker_training.environment import Environment

    class UsableDevices(Environment):  # type: ignore[misc]
        """Reports only the job's devices, where the toolkit would count all of the machine's."""

        num_cpus = property(lambda _: usable_cpus())
        num_gpus = property(lambda _: gpus)
        user_entry_point = property(lambda _: spec.program)
        module_name = property(lambda _: spec.program.removesuffix(".py"))

    # On AWS's images, every MPI rank gets the first host's variables.
    current = hosts.leader if spec.mpi else hosts.current
    resources = read_config(paths, "resourceconfig") | {"current_host": current}
    if hosts.others or not resources.get("hosts"):
        # A script shards its data over these, and saves on the first.
        resources["hosts"] = list(hosts.names if hosts.trains else hosts.all)
    channels = read_config(paths, "inputdataconfig") or {
        name: {"TrainingInputMode": "File"} for name in read_channels(paths).by_name
    }
    hyperparameters = decode_for_script(read_config(paths, "hyperparameters"))
    for key in hyperparameters.keys() & {"sagemaker_job_name", "sagemaker_region"}:
        hyperparameters[key] = str(hyperparameters[key])  # a name like 2024 decodes to an int
    return UsableDevices(resources, _TruthyDict(channels), _TruthyDict(hyperparameters))


if __name__ == "__main__":
    main()
