"""The Python API: `fit` trains a model from Python, and `load` opens a trained model."""

import contextlib
import functools
import itertools
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.api.datasets import samples_and_labels
from mxtrain.api.iterators import batch_size_of
from mxtrain.api.metrics import metric_functions
from mxtrain.engines.protocol import Arrays
from mxtrain.inference.bare import InputShapes
from mxtrain.inference.loading import load_model
from mxtrain.inference.model import Model
from mxtrain.job.access import check_reachable
from mxtrain.job.channels import Channel, Channels
from mxtrain.job.communicator import Heartbeat, NoHeartbeat, SingleHost
from mxtrain.job.config import read_hosts
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log, start_logging
from mxtrain.job.output_folder import check_replaceable, locked
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import JobSpec, check_extras, check_kv_store, read_job
from mxtrain.networks.loss_functions import functions_in
from mxtrain.report.tensorboard import events_folder
from mxtrain.runtime.mxnet_import import mx
from mxtrain.script.status_dir import StatusDir
from mxtrain.supervisor.launcher import JOB_ID_VARIABLE
from mxtrain.supervisor.link import SupervisorLink, is_supervised
from mxtrain.supervisor.outcome import EXIT_INTERRUPTED, interrupted_at
from mxtrain.tasks.registry import TASK_FILES, parse_hyperparameters
from mxtrain.tasks.run import run_task
from mxtrain.training.callbacks import Callback
from mxtrain.training.context import FitOptions, JobContext, Result
from mxtrain.training.monitor import Statistic

_Path = str | os.PathLike[str]
DataArgument = Any
"""A path, a pair of arrays, a Gluon Dataset or a DataIter."""
_fresh_calls = itertools.count()
_BATCHES = {"batch_size", "global_batch_size"}


def fit(
    network: Any = None,
    train: DataArgument | None = None,
    validation: DataArgument | None = None,
    *,
    loss: Any = None,
    test: DataArgument | None = None,
    output: _Path | None = None,
    start_from: _Path | None = None,
    metric: Any = None,
    monitor_statistic: Statistic | str | None = None,
    callbacks: Sequence[Callback] = (),
    fresh: bool = False,
    **hyperparameters: Any,
) -> Result:
    """Train a network or a clustering, with sharding, checkpoints, resume and export.

    network: a HybridBlock, a Symbol or a built-in name. A block gets the trained weights.
    train, validation: a path, a pair of arrays (samples, labels), a Gluon Dataset or a
        DataIter. Several inputs or labels are a dict or a tuple. Default: the job's channels.
    loss: a Gluon loss, a function of the symbols (prediction, label) that returns each sample's
        loss, a list or dict with one loss per output, or the name of a built-in loss. Default:
        the symbol's loss heads, or else the task's loss.
    test: data of the same kinds, on which the exported model is scored once.
    output: the folder for model/, checkpoints/ and output/. Default: the job's.
    start_from: weights to fine-tune, as in a `model` channel.
    metric: a function of (labels, predictions), an `mx.metric.EvalMetric`, or several of them.
    monitor_statistic: a name, or a function of a numpy array.
    fresh: start from scratch instead of resuming from the checkpoints in the output folder.
    hyperparameters: any of a job's hyperparameters. They override those of the current job.

    On SIGTERM it saves a checkpoint, exports the model and raises SystemExit.
    """
    if isinstance(network, str):
        hyperparameters["network"], network = network, None
    if isinstance(monitor_statistic, str):
        hyperparameters["monitor_statistic"], monitor_statistic = monitor_statistic, None
    if isinstance(loss, str):
        hyperparameters, loss = {"algorithm": "regress", "loss": loss} | hyperparameters, None
    elif loss is not None:
        hyperparameters["loss"] = None  # override the job's `loss` hyperparameter
    link = _link() if _link.cache_info().currsize or is_supervised() else None
    heartbeat: Heartbeat = link or NoHeartbeat()
    if link:
        link.wait_for_others()
        if len(link.comm.hosts) > 1 and (status_dir := StatusDir.of_this_job()):
            status_dir.count(joins=1)
    try:
        job = _job(output, hyperparameters, supervised=link is not None)
        if (rows := batch_size_of(train)) and not _BATCHES & job.hyperparameters.values.keys():
            hyperparameters["batch_size"] = rows
            job = _job(output, hyperparameters, supervised=link is not None)
        if link or not log.hasHandlers():
            start_logging(job.hosts.current, job.log_file)
        if start_from and Path(start_from).resolve().is_relative_to(job.paths.model.resolve()):
            raise UserError(
                f"The new model would overwrite {start_from}. Choose another output folder."
            )
        if output:
            check_replaceable(job.paths, TASK_FILES)
        comm = link.comm if link else SingleHost()
        paths = {"train": train, "validation": validation, "model": start_from}
        arrays, read = None, functools.partial(samples_and_labels, network=network, loss=loss)
        if _is_pair(train) or _is_pair(validation):
            arrays = (
                read(train, "training"),
                None if validation is None else read(validation, "validation"),
            )
        context = JobContext(
            _channels(job.channels, paths),
            comm,
            heartbeat,
            model_dir=job.paths.model,
            checkpoint_dir=job.checkpoints,
            output_dir=job.paths.output_data,
            tensorboard_dir=events_folder(job.paths),
            options=FitOptions(
                network,
                _block_weights(network),
                arrays,
                metric_functions(metric),
                callbacks,
                monitor_statistic,
                fresh,
                _fresh_request() if fresh else "",
                test=read(test, "test") if _is_pair(test) else _test_channel(test),
                loss=loss,
                loss_weights=_block_weights(*functions_in(loss)),
            ),
        )
        is_own_folder = output and comm.rank == 0 and job.paths != Paths.from_environment()
        lock = locked(job.paths.root) if is_own_folder else contextlib.nullcontext()
        with lock, _stop_on_sigterm(heartbeat):
            result = run_task(job.hyperparameters, context)
        comm.all_gather(None)  # so that all hosts return, or all raise
    except Exception as error:
        if link:
            link.note_failure(error)
        raise
    if result.interrupted:
        if link:
            link.report(interrupted_at(result.step, result.steps))
        raise SystemExit(EXIT_INTERRUPTED)
    for block in (network, *functions_in(loss)):
        _give_weights(block, result.weights)
    return result


def load(
    model: _Path,
    *,
    input_shape: InputShapes | None = None,
    classes: Sequence[str] | None = None,
    **hyperparameters: Any,
) -> Model:
    """Open any MXNet model, to predict with it.

    model: a folder, a model.tar.gz, a .params file beside its symbol, or their common prefix.
    input_shape: one sample's shape, or a dict of shapes by input, if the files do not record it.
    classes: a classifier's class names, if the files do not record them.
    hyperparameters: any that `mxtrain predict` accepts, such as num_gpus or batch_size.
    """
    return load_model(Path(model), hyperparameters, input_shape=input_shape, classes=classes)


def _fresh_request() -> str:
    job_id = os.environ.get(JOB_ID_VARIABLE)
    return f"{job_id} {next(_fresh_calls)}" if job_id else ""


@functools.cache
def _link() -> SupervisorLink:
    return SupervisorLink(read_hosts(Paths.from_environment()))


def _job(output: _Path | None, hyperparameters: dict[str, Any], *, supervised: bool) -> JobSpec:
    paths = Paths.from_environment()
    if supervised:
        job = read_job(paths, hyperparameters, in_script=StatusDir.of_this_job() is not None)
    else:
        hosts = read_hosts(paths)
        job = JobSpec(
            paths, hosts, Channels(paths.channels, {}), parse_hyperparameters(hyperparameters)
        )
        if job.config.cluster.is_distributed(len(hosts.names)):
            raise UserError(
                "Training on several hosts needs a supervisor. Run `mxtrain train -- python "
                "SCRIPT`."
            )
        check_extras(job.hyperparameters.values)
        if output is None:
            raise UserError("Outside a job, mxtrain.fit needs output=FOLDER.")
    check_kv_store(job.config.cluster, job.hosts)
    return replace(job, paths=Paths(Path(output).absolute())) if output else job


def _channels(of_job: Channels, given: Mapping[str, DataArgument | None]) -> Channels:
    by_name = dict(of_job.by_name)
    for name, path in given.items():
        if isinstance(path, str | os.PathLike):
            check_reachable(Path(path), f"The {name} files: ")
            by_name[name] = Channel(name, Path(path))
    return Channels(of_job.folder, by_name)


def _test_channel(path: _Path | None) -> Channel | None:
    if path is None:
        return None
    check_reachable(Path(path), "The test files: ")
    return Channel("test", Path(path))


def _is_pair(samples: DataArgument | None) -> bool:
    return samples is not None and not isinstance(samples, str | os.PathLike)


def _block_weights(*given: Any) -> Arrays:
    """The weights of any initialized Gluon blocks among the arguments."""
    weights = {}
    for block in (each for each in given if isinstance(each, mx.gluon.Block)):
        for name, weight in block.collect_params().items():
            if isinstance(weight, mx.gluon.Constant):  # it needs no `initialize`
                weights[name] = weight.value.asnumpy().astype(np.float32)
            with contextlib.suppress(RuntimeError, mx.gluon.DeferredInitializationError):
                weights[name] = weight.list_data()[0].asnumpy().astype(np.float32)
    return weights


def _give_weights(network: Any, weights: Arrays) -> None:
    if isinstance(network, mx.gluon.Block):
        for name, weight in network.collect_params().items():
            if name in weights:
                # A forward pass leaves weights in MKL-DNN's layout, into which a copy may fail.
                for array in weight._data or ():
                    array[:] = 0
                weight._load_init(mx.nd.array(weights[name]), None, cast_dtype=True)


@contextlib.contextmanager
def _stop_on_sigterm(heartbeat: Heartbeat) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: setattr(heartbeat, "stop_requested", True))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
