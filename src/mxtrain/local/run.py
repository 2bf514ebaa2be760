"""A whole job on this machine, from its channels to the upload of its model."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mxtrain.job.access import check_reachable
from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import start_logging
from mxtrain.launch.job_spec import check_extras
from mxtrain.local.earlier_results import EarlierResults, check_output
from mxtrain.local.hosts import run_containers, run_processes
from mxtrain.local.layout import LocalJob
from mxtrain.local.scripts import hint_for, keeping_script
from mxtrain.local.terminal import progress_bar, summarize
from mxtrain.runtime.extras import require_extras
from mxtrain.tasks.registry import SCHEMA, task_of

MAX_HOSTS = 64
_DEMO_DATA = Path(__file__).with_name("digits.npz")


def run_local(
    sources: dict[str, str],
    hyperparameters: dict[str, str],
    *,
    output: Path | None,
    hosts: int,
    image: str | None,
    upload: str | None,
    demo: bool,
    fresh: bool,
    command: Sequence[str],
) -> int:
    """Run the job and return its exit code. `sources` has each channel's path or S3 address."""
    start_logging("local")
    is_script = "sagemaker_program" in hyperparameters  # its hyperparameters are its own
    if demo:
        sources.setdefault("train", str(_DEMO_DATA))
    if demo and not is_script:
        hyperparameters = _with_demo_defaults(hyperparameters, in_image=bool(image))
    if not sources and not command:
        raise UserError("There is no data. Pass a folder or a file, or try --demo.")
    if not is_script and (script := sources.get("train", "")).endswith(".py"):
        raise UserError(f"{script} is not data. To run a script, use --entry-point {script}")
    if is_script and not image:
        require_extras(sagemaker="A script")
    elif not image:
        check_extras(SCHEMA.parse(hyperparameters)[0])
    if not 1 <= hosts <= MAX_HOSTS:
        raise UserError(f"--hosts must be from 1 to {MAX_HOSTS}.")
    if not is_script and "checkpoint_dir" in SCHEMA.names_of(hyperparameters):
        raise UserError("A local job keeps its checkpoints in --output. Remove checkpoint_dir.")
    is_temporary = demo and not output
    if not output:
        output = Path(tempfile.mkdtemp(prefix="mxtrain-demo-")) if demo else _output_for(sources)

    job = LocalJob(output.absolute(), hosts)
    channels = {name: _channel_path(name, source, job) for name, source in sources.items()}
    job.check_apart_from(channels)
    check_output(job.paths, is_script=is_script, fresh=fresh)
    with job.locked():
        if upload or any(source.startswith("s3://") for source in sources.values()):
            _prepare_s3(sources, channels, upload)
        earlier = EarlierResults(job.paths)
        with (
            keeping_script(job.paths.root, hyperparameters.get("sagemaker_program", "")),
            earlier.discarded(wanted=fresh, is_script=is_script),
        ):
            job.lay_out(channels, hyperparameters, linked=not image)
            with progress_bar(wanted=not is_script and not command) as show:
                if image:
                    code = run_containers(job, channels, image, command, show)
                else:
                    code = run_processes(job, command, show)
            job.collect()
        failure = job.paths.failure
        hint = failure.exists() and hint_for(failure.read_text(errors="replace"), channels)
        if code and earlier.restore_success():
            print(
                f"This run failed; the reason is above. The earlier results in {output} are intact."
            )
        else:
            task = None if is_script else task_of(hyperparameters)
            summarize(
                job.paths, code, task, has_trained=earlier.has_trained, is_temporary=is_temporary
            )
        if hint:
            print(hint)
        if upload and code == 0:
            from mxtrain.local import s3

            print(f"Uploaded: {s3.upload_model(job.paths.model, upload)}")
    return code


def _with_demo_defaults(given: dict[str, str], *, in_image: bool) -> dict[str, str]:
    chosen = SCHEMA.names_of(given)
    defaults = dict(task_of(given).demo_settings)
    if "num_layers" in chosen:
        defaults.pop("network", None)
    # The package comes with MXNet's CPU build, and the demo should run beside any GPU.
    if not in_image and "gpus" not in chosen:
        defaults["num_gpus"] = "0"
    return {name: value for name, value in defaults.items() if name not in chosen} | given


def _output_for(sources: dict[str, str]) -> Path:
    """The default output folder. It is named after the data, so the same command resumes."""
    source = sources.get("train") or next(iter(sources.values()), "job")
    data = Path(source.removeprefix("s3:/")).expanduser().resolve()
    # From within a channel, the results go beside it, or the job would read them as input.
    folders = (Path(each).expanduser().resolve() for each in sources.values())
    around = [folder for folder in folders if Path.cwd().is_relative_to(folder)]
    parent = min(around).parent if around else Path()
    return parent / "runs" / (data.name if data.is_dir() else data.name.split(".")[0] or "job")


def _channel_path(name: str, source: str, job: LocalJob) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9_][\w.-]{0,63}", name, re.ASCII):
        raise UserError(f"The channel name {excerpt(name)} must be letters, digits, . _ or -.")
    if source.startswith("s3://"):
        return job.downloads / name
    path = Path(source).expanduser()
    if not source:
        raise UserError(f"--channel {name}: '' does not exist. Check the path.")
    check_reachable(path, f"--channel {name}: ")
    return path.absolute()


def _prepare_s3(sources: dict[str, str], channels: dict[str, Path], upload: str | None) -> None:
    from mxtrain.local import s3

    if upload:
        s3.check_destination(upload)
    for name, source in sources.items():
        if source.startswith("s3://"):
            s3.download(source, channels[name])
