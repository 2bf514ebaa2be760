"""SageMaker's routes, as an ASGI application."""

import json
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from mxtrain.job.errors import excerpt
from mxtrain.job.logs import log
from mxtrain.serving.config import MEGABYTE, ServerConfig
from mxtrain.serving.handlers.media_types import parse_media_type
from mxtrain.serving.messages import JSON, HttpError, Reply, Request
from mxtrain.serving.models import ONLY_MODEL, Models

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

MODELS_PER_PAGE = 100
_MAX_LOAD_REQUEST_BYTES = 64 << 10
# SageMaker's default payload size, and its limit on payload size times concurrency.
_USUAL_PAYLOAD_MB = 6
_MAX_CONCURRENT_PAYLOADS_MB = 100


class App:
    def __init__(self, models: Models, config: ServerConfig) -> None:
        self._models, self._config = models, config
        # The log is the only place where a failed transform job shows why.
        self._refusal_level = logging.WARNING if config.handler.batch_transform else logging.DEBUG

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, headers, body = await self._route(scope, receive)
        except HttpError as error:
            status, headers, body = error.reply
        if status >= 400 and scope["path"] != "/ping":
            log.log(self._refusal_level, "%s returned %d: %r", _quoted(scope), status, body[:500])
        elif log.isEnabledFor(logging.DEBUG):
            log.debug("%s returned %d", _quoted(scope), status)
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        fields.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body})

    async def _route(self, scope: Scope, receive: Receive) -> Reply:
        # A model name may contain an escaped slash, so split the path before unescaping it.
        route = scope["raw_path"].decode().strip("/").split("/")
        is_multi_model = self._config.model is None
        match route:
            case ["invocations"] if not is_multi_model:
                _allow(scope, "POST")
                if not self._models.loaded:
                    raise HttpError(
                        503, "The model is not loaded yet. Wait for /ping to return 200."
                    )
                return await self._invoke(ONLY_MODEL, scope, receive)
            case ["ping"]:
                _allow(scope, "GET", "HEAD", "POST")
                only = self._models.loaded.get(ONLY_MODEL)
                if is_multi_model or (only and only.pool.is_healthy):
                    return Reply.of_json({"status": "Healthy"})
                return Reply.of_json({"status": "Unhealthy"}, 503)
            case ["execution-parameters"]:
                _allow(scope, "GET")
                return Reply.of_json(self._execution_parameters())
            case ["models"] if is_multi_model:
                if _allow(scope, "GET", "POST") == "GET":
                    return Reply.of_json(self._page_of_models(scope))
                return await self._load(scope, receive)
            case ["models", name] if is_multi_model:
                if _allow(scope, "GET", "DELETE") == "GET":
                    return Reply.of_json(self._describe(unquote(name)))
                await self._models.unload(unquote(name))
                return Reply.of_json({"status": "Unloaded"})
            case ["models", name, "invoke"] if is_multi_model:
                _allow(scope, "POST")
                return await self._invoke(unquote(name), scope, receive)
        right = "/models/NAME/invoke" if is_multi_model else "/invocations"
        raise HttpError(404, f"There is no {excerpt(scope['path'])}. Send requests to {right}.")

    async def _invoke(self, name: str, scope: Scope, receive: Receive) -> Reply:
        headers = _headers(scope)
        body = await _read_body(headers, receive, self._config.max_body_bytes)
        pool = self._models.find(name).pool
        return await pool.invoke(Request(headers, body), wait_for_disconnect=receive)

    def _execution_parameters(self) -> dict[str, int]:
        """Omits BatchStrategy, which SageMaker and the SDK's local mode spell differently."""
        limits = [each.pool.largest_body for each in self._models.loaded.values()]
        body_bytes = min(filter(None, [self._config.max_body_bytes, *limits]))
        payload_mb = max(1, min(_USUAL_PAYLOAD_MB, body_bytes // MEGABYTE))
        concurrency = min(self._models.workers_per_model, _MAX_CONCURRENT_PAYLOADS_MB // payload_mb)
        return {"MaxConcurrentTransforms": concurrency, "MaxPayloadInMB": payload_mb}

    async def _load(self, scope: Scope, receive: Receive) -> Reply:
        headers = _headers(scope)
        # A web page can make a browser post any other type to this machine.
        if parse_media_type(headers.get("content-type", ""))[0] != JSON:
            raise HttpError(415, f"Send the request to load a model as {JSON}.")
        body = await _read_body(headers, receive, _MAX_LOAD_REQUEST_BYTES)
        try:
            given = json.loads(body)
        except (ValueError, RecursionError):
            given = None
        match given:
            case {"model_name": str(name), "url": str(url)} if name and url.isprintable() and url:
                _check_within(self._config.model_root, url)
                await self._models.load(name, url)
                return Reply.of_json({"status": "Loaded"})
        raise HttpError(400, 'The body must be JSON: {"model_name": "NAME", "url": "FOLDER"}.')

    def _describe(self, name: str) -> dict[str, str]:
        return {"modelName": name, "modelUrl": self._models.find(name).url}

    def _page_of_models(self, scope: Scope) -> dict[str, Any]:
        """List one page. The token is its last name in hex, so unloading never skips an entry."""
        query = parse_qs(scope["query_string"].decode(errors="replace"))
        after = query.get("next_page_token", [""])[0]
        tokens = {name.encode(errors="surrogatepass").hex(): name for name in self._models.loaded}
        rest = sorted(token for token in tokens if token > after)
        page = [self._describe(tokens[token]) for token in rest[:MODELS_PER_PAGE]]
        if len(rest) > MODELS_PER_PAGE:
            return {"models": page, "nextPageToken": rest[MODELS_PER_PAGE - 1]}
        return {"models": page}


async def _read_body(headers: dict[str, str], receive: Receive, limit: int) -> bytes:
    """Read a body of at most `limit` bytes. `Connection` enforces the time limit."""
    chunks, length = [], 0
    if int(headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    while (message := await receive())["type"] == "http.request":
        chunks.append(message["body"])
        length += len(chunks[-1])
        if length > limit:
            raise _too_large(limit)
        if not message["more_body"]:
            return b"".join(chunks)
    raise HttpError(400, "The connection was closed before the end of the body.")


def _check_within(root: Path, url: str) -> None:
    """Reject folders outside `root`, because loading a model runs its script."""
    if root.resolve() not in Path(os.path.realpath(url)).parents:
        raise HttpError(
            403,
            f"Models are loaded only from {root}. Put the model there, or set SAGEMAKER_BASE_DIR "
            "to the parent of your own `models` folder.",
        )


def _headers(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def _allow(scope: Scope, *methods: str) -> str:
    if scope["method"] not in methods:
        raise HttpError(405, f"{excerpt(scope['path'])} accepts only {' or '.join(methods)}.")
    return scope["method"]


def _too_large(limit: int) -> HttpError:
    return HttpError(
        413,
        f"The body is over the limit of {limit:,} bytes. Send less at a time, or raise "
        "MXTRAIN_MAX_BODY_BYTES.",
    )


def _quoted(scope: Scope) -> str:
    return f"{scope['method']} {excerpt(scope['path'], 200)}"
