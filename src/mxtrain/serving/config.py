"""The server's settings, which come from environment variables."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.paths import Paths
from mxtrain.model.options import BARE_MODEL_OPTIONS

MEGABYTE = 1 << 20
_DEFAULT_BODY_BYTES = 32 * MEGABYTE
_UNLIMITED_PAYLOAD_BYTES = 1024 * MEGABYTE
_LONGEST_TRANSFORM_CALL_SECONDS = 3600
MODEL_OPTIONS = (*BARE_MODEL_OPTIONS, "input_shape", "network_output", "load_epoch", "engine")


@dataclass(frozen=True)
class HandlerConfig:
    """The settings that a worker needs."""

    batch_transform: bool = False
    default_accept: str | None = None
    max_rows: int = 4_000_000
    """The default allows for any batch transform payload of 6 MB, SageMaker's default size."""
    max_pixels: int = 64_000_000
    max_batch: int = 32
    """The most requests that a worker handles in one batch."""
    model_options: dict[str, str] = field(default_factory=dict)
    """The options of `mxtrain predict`, for a model that is served without a script."""


@dataclass(frozen=True)
class ServerConfig:
    model: Path | None
    """None on a multi-model endpoint."""
    model_root: Path
    """The folder that a multi-model endpoint loads from."""
    host: str
    port: int
    workers: int | None
    threads: int | None
    timeout: int
    startup_timeout: int
    max_body_bytes: int
    max_queue: int
    program: str | None
    submit_directory: str | None
    log_level: int
    handler: HandlerConfig


def variable_of(model_option: str) -> str:
    return f"MXTRAIN_{model_option.upper()}"


def read_server_config(
    variables: Mapping[str, str],
    model: Path | None = None,
    host: str | None = None,
    port: int | None = None,
) -> ServerConfig:
    """Read the settings. Command-line arguments override environment variables."""

    def number(*names: str, least: int = 1, most: int = 1 << 40) -> int | None:
        for name in names:
            if text := variables.get(name, "").strip():
                if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
                    raise UserError(
                        f"{name}={excerpt(text)} must be a whole number from {least} to {most:,}."
                    )
                return int(text)
        return None

    def is_on(name: str) -> bool:
        return variables.get(name, "").strip().lower() == "true"

    if model is None and not is_on("SAGEMAKER_MULTI_MODEL"):
        model = Paths.from_environment().model
    if port is None:
        port = number("SAGEMAKER_BIND_TO_PORT", most=65535) or 8080
    batch_transform = is_on("SAGEMAKER_BATCH")
    payload_mb = number("SAGEMAKER_MAX_PAYLOAD_IN_MB", least=0)
    body_bytes = max(_DEFAULT_BODY_BYTES, (payload_mb or 0) * MEGABYTE)
    timeout = number(
        "MMS_DEFAULT_RESPONSE_TIMEOUT_SECONDS",
        "SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS",
        "MMS_DEFAULT_RESPONSE_TIMEOUT",
        "SAGEMAKER_MODEL_SERVER_TIMEOUT",
    )
    threads = variables.get("OMP_NUM_THREADS", "")
    options = {name: variables.get(variable_of(name), "").strip() for name in MODEL_OPTIONS}
    usual = HandlerConfig()
    return ServerConfig(
        model=model,
        model_root=Paths.from_environment().root / "models",
        host=host or variables.get("MXTRAIN_SERVE_HOST") or "127.0.0.1",
        port=port,
        workers=number("SAGEMAKER_MODEL_SERVER_WORKERS", "MMS_DEFAULT_WORKERS_PER_MODEL", most=999),
        threads=int(threads) if threads.isdecimal() else None,
        timeout=timeout or (_LONGEST_TRANSFORM_CALL_SECONDS if batch_transform else 60),
        startup_timeout=number("SAGEMAKER_STARTUP_TIMEOUT") or 600,
        max_body_bytes=number("MXTRAIN_MAX_BODY_BYTES", "MMS_MAX_REQUEST_SIZE")
        or (_UNLIMITED_PAYLOAD_BYTES if payload_mb == 0 else body_bytes),
        max_queue=number("MXTRAIN_MAX_QUEUE", "MMS_JOB_QUEUE_SIZE") or 256,
        program=variables.get("SAGEMAKER_PROGRAM") or None,
        submit_directory=variables.get("SAGEMAKER_SUBMIT_DIRECTORY") or None,
        log_level=number("SAGEMAKER_CONTAINER_LOG_LEVEL", least=0, most=50) or logging.INFO,
        handler=HandlerConfig(
            batch_transform=batch_transform,
            default_accept=variables.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or None,
            max_rows=number("MXTRAIN_MAX_ROWS") or usual.max_rows,
            max_pixels=number("MXTRAIN_MAX_PIXELS") or usual.max_pixels,
            max_batch=number("MXTRAIN_MAX_BATCH", most=4096) or usual.max_batch,
            model_options={name: text for name, text in options.items() if text},
        ),
    )
