"""The worker process of a built-in algorithm."""

import faulthandler
import logging
import os
import signal
import sys

from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths
from mxtrain.job.progress import hide_progress
from mxtrain.job.ranks import local_rank
from mxtrain.launch.job_spec import JobSpec, read_job
from mxtrain.runtime.engine_choice import choose_engine
from mxtrain.supervisor.link import SupervisorLink
from mxtrain.supervisor.outcome import COMPLETED, interrupted_at


def main() -> None:
    job = read_job(Paths.from_environment())
    start_logging(job.hosts.current, job.log_file)
    link = SupervisorLink(job.hosts)
    if local_rank(link.comm):  # it would only repeat the first rank's lines
        log.setLevel(logging.ERROR)
    if link.comm.rank:
        hide_progress()
    signal.signal(signal.SIGTERM, lambda *_: setattr(link, "stop_requested", True))
    code = 0
    try:
        _train(job, link)
    except Exception as error:
        link.report_error(error)
        code = 1
    sys.stdout.flush()
    # MXNet's own shutdown waits for operations and peers that may never come.
    os._exit(code)


def _train(job: JobSpec, link: SupervisorLink) -> None:
    choose_engine(job.config.cluster)  # an old driver or a wrong GPU fails before the slow imports
    from mxtrain.report.tensorboard import events_folder
    from mxtrain.tasks.run import run_task
    from mxtrain.training.context import FitOptions, JobContext

    faulthandler.enable()  # after MXNet's import, which installs a handler of its own
    context = JobContext(
        job.channels,
        link.comm,
        link,
        model_dir=job.paths.model,
        checkpoint_dir=job.checkpoints,
        output_dir=job.paths.output_data,
        tensorboard_dir=events_folder(job.paths),
        options=FitOptions(),
    )
    result = run_task(job.hyperparameters, context)
    link.report(interrupted_at(result.step, result.steps) if result.interrupted else COMPLETED)


if __name__ == "__main__":
    main()
