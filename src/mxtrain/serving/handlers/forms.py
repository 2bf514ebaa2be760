"""Extracts the file from a multipart form, as `curl -F` and `requests.post(files=...)` send."""

import email

from mxtrain.serving.handlers.media_types import CSV, JSON_LINES, OCTET_STREAM
from mxtrain.serving.messages import JSON, HttpError

FORM = "multipart/form-data"
MAX_FIELDS = 16
_MAX_FIELD_HEADER_BYTES = 4096
_BY_EXTENSION = {"csv": CSV, "json": JSON, "jsonl": JSON_LINES}


def file_in_form(body: bytes) -> tuple[bytes, str]:
    """The content and type of the form's only file, or else of its only field."""
    # The email package would split a whole image into lines, so it gets only the headers.
    boundary = body[:100].partition(b"\r\n")[0]
    *parts, end = (b"\r\n" + body).split(b"\r\n" + boundary, MAX_FIELDS + 1)[1:] or [b""]
    if not boundary.startswith(b"--") or not end.startswith(b"--"):
        raise HttpError(
            400, f"The form is cut short, or has over {MAX_FIELDS} fields. Send it with one file."
        )
    fields = []
    for part in parts:
        head, _, content = part.partition(b"\r\n\r\n")
        fields.append((email.message_from_bytes(head[:_MAX_FIELD_HEADER_BYTES].lstrip()), content))
    files = [each for each in fields if "filename" in str(each[0]["content-disposition"])] or fields
    if len(files) != 1:
        raise HttpError(400, f"The form has {len(files)} files. Send one in each request.")
    headers, content = files[0]
    content_type = str(headers.get("content-type", OCTET_STREAM))
    if "charset" in content_type:
        return content, content_type
    # Clients often send a text file with no type, or with a spreadsheet's type.
    extension = str(headers["content-disposition"]).rstrip('"').rpartition(".")[2].lower()
    return content, _BY_EXTENSION.get(extension, content_type)
