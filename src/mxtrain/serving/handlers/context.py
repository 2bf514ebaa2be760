"""The `context` that a script's function may take as its last parameter."""

import re
import uuid
from typing import Any

from mxtrain.serving.messages import HttpError, Reply

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_SERVERS_OWN_HEADERS = ("content-length", "transfer-encoding", "connection")
_STATUSES_WITHOUT_BODY = (204, 304)


class Context:
    """Mirrors the context of AWS's model server. `idx` is an index into a batch, and always 0."""

    def __init__(self, system_properties: dict[str, Any], headers: dict[str, str]) -> None:
        self.model_name = "model"
        self.system_properties = system_properties
        self._request_headers = headers
        self._request_id: str | None = None
        self._status = 200
        self._response_headers: dict[str, str] = {}

    def get_request_id(self, idx: int = 0) -> str:
        self._request_id = self._request_id or str(uuid.uuid4())
        return self._request_id

    def get_request_header(self, idx: int, key: str) -> str | None:
        return self._request_headers.get(key.lower())

    def get_all_request_header(self, idx: int) -> dict[str, str]:
        return _Headers(self._request_headers)

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self._status = int(code)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        self.set_response_status(code)

    def set_response_header(self, idx: int, key: str, value: object) -> None:
        if not _HEADER_NAME.fullmatch(key):
            raise ValueError(f"{key!r} is not a valid header name")
        if key.lower() not in _SERVERS_OWN_HEADERS:
            self._response_headers[key.lower()] = _CONTROL_CHARACTER.sub(" ", str(value))

    def get_response_headers(self, idx: int) -> dict[str, str]:
        return _Headers(self._response_headers)

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def get_response_content_type(self, idx: int) -> str | None:
        return self._response_headers.get("content-type")

    def reply(self, body: bytes) -> Reply:
        if not 200 <= self._status < 600:
            raise HttpError(500, f"The script set the status {self._status}; use 200 to 599.")
        body = b"" if self._status in _STATUSES_WITHOUT_BODY else body
        return Reply(self._status, self._response_headers, body)


class _Headers(dict[str, str]):
    """Headers with case-insensitive lookup."""

    def __getitem__(self, key: str) -> str:
        return super().__getitem__(key.lower())

    def __contains__(self, key: object) -> bool:
        return super().__contains__(str(key).lower())

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key.lower(), default)
