"""The models that are loaded: how each gets its code, devices and workers."""

import asyncio
import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import log
from mxtrain.runtime.builds import prepare_driver_for_script
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.gpus import survey_gpus
from mxtrain.script.requirements import ScriptVenv
from mxtrain.serving.config import ServerConfig
from mxtrain.serving.messages import (
    NO_HANDLERS,
    HttpError,
    Script,
    WorkerSpec,
    status_of_failed_load,
)
from mxtrain.serving.model_files import FirstVersion, Scratch, is_archive, unpacked
from mxtrain.serving.pool import Pool
from mxtrain.serving.processes import ForkServer, WorkerEnvironment
from mxtrain.serving.script_code import find_script, install_requirements

ONLY_MODEL = "model"
"""The name of the model, unless the endpoint is a multi-model one."""


@dataclass(frozen=True)
class LoadedModel:
    url: str
    pool: Pool
    resources: contextlib.AsyncExitStack


class Models:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self.loaded: dict[str, LoadedModel] = {}
        self._loading: set[str] = set()
        self._fork_servers: dict[WorkerEnvironment, ForkServer] = {}
        self._gpus = _usable_gpus()
        usual = 1 if config.model is None else self._gpus or usable_cpus()
        self.workers_per_model = config.workers or usual

    async def load(self, name: str, url: str) -> None:
        if name in self.loaded or name in self._loading:
            raise HttpError(409, f"The model {excerpt(name, 200)} is already loaded.")
        self._loading.add(name)
        try:
            async with contextlib.AsyncExitStack() as resources:
                pool = await self._start_pool(Path(url).absolute(), resources)
                self.loaded[name] = LoadedModel(url, pool, resources.pop_all())
        except UserError as error:
            raise HttpError(status_of_failed_load(str(error), 400), str(error)) from None
        except OSError as error:
            status = status_of_failed_load(str(error), 500)
            raise HttpError(status, f"Cannot load {url}: {error}.") from None
        finally:
            self._loading.remove(name)

    def find(self, name: str) -> LoadedModel:
        if name not in self.loaded:
            raise HttpError(404, f"The model {excerpt(name, 200)} is not loaded.")
        return self.loaded[name]

    async def unload(self, name: str) -> None:
        model = self.find(name)
        del self.loaded[name]
        await model.resources.aclose()

    async def unload_all(self) -> None:
        while self.loaded:
            await self.unload(next(iter(self.loaded)))

    async def close(self) -> None:
        await self.unload_all()
        for fork_server in self._fork_servers.values():
            fork_server.close()

    async def _start_pool(self, path: Path, resources: contextlib.AsyncExitStack) -> Pool:
        if not path.exists():
            raise UserError(
                f"The model {path} does not exist. Pass a folder or a model.tar.gz, or mount the "
                "model at that path."
            )
        scratch = Scratch()
        resources.callback(scratch.remove)
        path = await unpacked(path, scratch) if is_archive(path) else path
        path, script = await find_script(path, self._config, scratch)
        # SageMaker owns the folders of a multi-model endpoint, and there may be thousands.
        version = await asyncio.to_thread(
            FirstVersion, path, scratch, may_copy=self._config.model is not None
        )
        if script:
            venv = await install_requirements(Path(script.folder), scratch)
            script = script._replace(has_own_packages=venv is not None)
            try:
                async with contextlib.AsyncExitStack() as own:
                    pool = await self._start_workers(path, script, venv, version, own)
                    resources.push_async_exit(own.pop_all())
                    return pool
            except HttpError as error:
                if error.status != NO_HANDLERS:
                    raise
        return await self._start_workers(path, None, None, version, resources)

    async def _start_workers(
        self,
        path: Path,
        script: Script | None,
        venv: ScriptVenv | None,
        version: FirstVersion,
        resources: contextlib.AsyncExitStack,
    ) -> Pool:
        environment = self._environment(venv, has_script=script is not None)
        if venv:
            fork_server = ForkServer(environment)
            resources.callback(fork_server.close)
        else:
            fork_server = self._fork_servers.setdefault(environment, ForkServer(environment))
        specs = [
            WorkerSpec(
                name=f"Worker {index}" + ("" if self._config.model else f" of {path}"),
                model=str(path),
                script=script,
                gpu=index % self._gpus if self._gpus else None,
                decoding_threads=self._cpus_per_worker if self._gpus else 1,
                handler=self._config.handler,
            )
            for index in range(self.workers_per_model)
        ]
        pool = Pool(specs, fork_server, self._config, version)
        resources.push_async_callback(pool.close, "The model was unloaded before it could answer.")
        await pool.start()
        return pool

    @property
    def _cpus_per_worker(self) -> int:
        return max(1, usable_cpus() // self.workers_per_model) if self._config.model else 1

    def _environment(self, venv: ScriptVenv | None, *, has_script: bool) -> WorkerEnvironment:
        threads = self._config.threads or self._cpus_per_worker
        variables = {"OMP_NUM_THREADS": str(threads), **(venv.variables() if venv else {})}
        if has_script and self._gpus:
            variables |= prepare_driver_for_script(survey_gpus())
        elif self._gpus and "NVIDIA_TF32_OVERRIDE" not in os.environ:
            # MXNet has no other way to disable TensorFloat-32, whose results differ from a CPU's.
            variables["NVIDIA_TF32_OVERRIDE"] = "0"
        if not has_script and not self._gpus and "MXNET_ENGINE_TYPE" not in os.environ:
            # Handing a small model's operators to another thread costs more than running them.
            variables["MXNET_ENGINE_TYPE"] = "NaiveEngine"
        # MXNet turns OpenMP off in a forked child, and CUDA does not survive a fork.
        can_preload = threads == 1 and not self._gpus
        handlers = f"mxtrain.serving.handlers.{'script' if has_script else 'built_in'}"
        return WorkerEnvironment(
            python=str(venv.python) if venv else sys.executable,
            variables=tuple(variables.items()),
            preload=("mxtrain.serving.worker", handlers) if can_preload else (),
        )


def _usable_gpus() -> int:
    survey = survey_gpus()
    if not survey.gpus and not survey.problem:
        return 0
    from mxtrain.runtime.engine_choice import choose_engine
    from mxtrain.settings.cluster import ClusterSettings

    try:
        return len(choose_engine(ClusterSettings(), survey).gpus)
    except UserError:
        log.warning("This machine's GPU cannot be used (see `mxtrain doctor`); using the CPU.")
        return 0
