"""Exceptions with which a script chooses the status of its reply."""


class UnsupportedFormatError(Exception):
    """Produces a 415 reply for the request's content type, or 406 for the Accept type."""

    def __init__(self, content_type: object) -> None:
        super().__init__(f"This model does not support the content type {content_type}.")


class BaseInferenceToolkitError(Exception):
    def __init__(self, status_code: int, message: str, phrase: str) -> None:
        super().__init__(status_code, message, phrase)
        self.status_code, self.message, self.phrase = status_code, message, phrase


class GenericInferenceToolkitError(BaseInferenceToolkitError):
    def __init__(
        self, status_code: int, message: str | None = None, phrase: str | None = None
    ) -> None:
        text = message or "Invalid Request"
        super().__init__(status_code, text, phrase or text)
