"""Serves a model through a user's `model_fn`, `transform_fn` and the other functions."""

import importlib.util
import inspect
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.job.errors import UserError, some_of
from mxtrain.job.logs import log
from mxtrain.runtime.mxnet_import import mx
from mxtrain.serving.handlers.context import Context
from mxtrain.serving.handlers.decoding import decode_text
from mxtrain.serving.handlers.failures import describe_exception
from mxtrain.serving.handlers.script_defaults import Defaults, default_model_fn
from mxtrain.serving.messages import (
    HANDLER_FUNCTIONS,
    JSON,
    STEPS,
    HttpError,
    Reply,
    Request,
    Script,
    WorkerSpec,
)
from sagemaker_inference import content_types, errors

_OWN_OPERATORS = mx.operator._registry.counter

Functions = dict[str, Callable[..., Any]]


def import_handlers(script: Script, model: str) -> Functions:
    """Imports the script and returns its handler functions. A training script may have none."""
    file = Path(script.folder, script.program)
    # Match AWS's model server: run in the model's folder, with logging enabled.
    os.chdir(model)
    logging.basicConfig(stream=sys.stdout, format="%(message)s", level=logging.INFO)
    sys.path[:0] = folders = [script.folder, model]
    sys.argv = [str(file)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.getenv("PYTHONPATH")]))
    # Import by path, since a name such as `code` or `random` may belong to another module.
    name = ".".join(Path(script.program).with_suffix("").parts)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    functions = {
        key: getattr(module, key) for key in HANDLER_FUNCTIONS if getattr(module, key, None)
    }
    if "transform_fn" in functions and (steps := [key for key in STEPS if key in functions]):
        raise UserError(
            f"{script.program} defines both transform_fn and {some_of(steps)}. transform_fn "
            "replaces input_fn, predict_fn and output_fn, so define either it or those."
        )
    return functions


def has_custom_operators() -> bool:
    """Whether the script has registered an operator, which only this process can then run."""
    return mx.operator._registry.counter > _OWN_OPERATORS


class ScriptHandler:
    can_batch = False
    largest_body: int | None = None

    def __init__(self, functions: Functions, spec: WorkerSpec) -> None:
        self._functions = {name: _UserFunction(each) for name, each in functions.items()}
        self._config = spec.handler
        self._properties = {"model_dir": spec.model, "gpu_id": spec.gpu, "batch_size": 1}
        self.summary = f"the script's {', '.join(functions)}"
        context = Context(self._properties, {})
        if before := self._functions.get("pre_model_fn"):
            before(context, spec.model)
        model_fn = self._functions.get("model_fn")
        self._model = model_fn(context, spec.model) if model_fn else default_model_fn(spec.model)
        if after := self._functions.get("model_warmup_fn"):
            after(context, spec.model, self._model)
        if "transform_fn" in functions:
            return
        self._defaults = Defaults(self._model, spec.handler)
        if "predict_fn" not in functions and not self._defaults.can_predict:
            raise UserError(
                f"model_fn returned a {type(self._model).__name__}, which is neither a Module nor "
                "a Gluon block. Define predict_fn or transform_fn."
            )

    def handle(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._reply_to(request) for request in requests]

    def _reply_to(self, request: Request) -> Reply:
        context = Context(self._properties, request.headers)
        accept = request.headers.get("accept", "")
        if accept in ("", content_types.ANY):
            accept = self._config.default_accept or JSON
        try:
            result = self._transform(request, accept, context)
            body, media_type = result[:2] if isinstance(result, tuple) else (result, None)
            if media_type or not context.get_response_content_type(0):
                context.set_response_content_type(0, media_type or accept)
            return context.reply(_as_bytes(body))
        except HttpError as error:
            return error.reply
        except errors.BaseInferenceToolkitError as error:
            status = error.status_code
            is_valid = isinstance(status, int) and 400 <= status < 600
            return Reply.of_error(int(status) if is_valid else 500, str(error.message))
        except errors.UnsupportedFormatError as error:
            content_type = request.headers.get("content-type")
            is_input = accept == content_type or accept not in str(error)
            return Reply.of_error(415 if is_input else 406, str(error))
        except Exception as error:
            log.error("The script failed on a request.", exc_info=error)
            return Reply.of_error(500, describe_exception(error))

    def _transform(self, request: Request, accept: str, context: Context) -> Any:
        functions, model = self._functions, self._model
        content_type = request.headers.get("content-type")
        if transform_fn := functions.get("transform_fn"):
            return transform_fn(context, model, _as_given(request), content_type, accept)

        defaults = self._defaults
        if input_fn := functions.get("input_fn"):
            extra = [model] if "model" in input_fn.parameters else []
            data = input_fn(context, _as_given(request), content_type, *extra)
        else:
            data = defaults.input_fn(request.body, content_type or "")
            if data is None:  # only blank lines, in batch transform
                return defaults.output_fn(np.empty(0), JSON)
        predict_fn, output_fn = functions.get("predict_fn"), functions.get("output_fn")
        result = (
            predict_fn(context, data, model) if predict_fn else defaults.predict_fn(data, model)
        )
        return (
            output_fn(context, result, accept) if output_fn else defaults.output_fn(result, accept)
        )


class _UserFunction:
    """Wraps a script's function, passing the context if it has a parameter for it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.parameters = inspect.signature(function).parameters
        self._positional = [
            each for each in self.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD
        ]

    def __call__(self, context: Context, *arguments: Any) -> Any:
        if len(self._positional) > len(arguments):
            spare = self._positional[len(arguments)]
            # AWS's last image kept default values, and scripts rely on ones like ctx=mx.cpu().
            if spare.default is spare.empty or (spare.name == "context" and spare.default is None):
                return self._function(*arguments, context)
        return self._function(*arguments)


def _as_given(request: Request) -> str | bytearray:
    """The body as str or bytearray, whichever AWS's image would pass."""
    if request.headers.get("content-type") in content_types.UTF8_TYPES:
        return decode_text(request.body, "utf-8")
    return bytearray(request.body)


def _as_bytes(body: Any) -> bytes:
    if isinstance(body, bytes | bytearray):
        return bytes(body)
    return (body if isinstance(body, str) else json.dumps(body, indent=2)).encode()
