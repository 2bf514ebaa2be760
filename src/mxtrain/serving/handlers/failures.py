"""Describes an exception for a client, who must never see a traceback."""


def describe_exception(error: BaseException) -> str:
    text = str(error).strip()
    if "Traceback (most recent call last)" in text or "Stack trace" in text:  # MXNet's own
        lines = [line for line in text.splitlines() if line[:1].strip()]
        text = " ".join(line for line in lines if not line.startswith(("Traceback", "Stack trace")))
    name = type(error).__name__
    return f"{name}: {text.removeprefix(name + ': ')}" if text else name
