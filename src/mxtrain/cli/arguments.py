"""Reads flags of the form --flag KEY=VALUE."""

from mxtrain.job.errors import UserError, excerpt


def pairs(flag: str, form: str, texts: list[str]) -> dict[str, str]:
    found = {}
    for number, text in enumerate(texts, 1):
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise UserError(f"{flag} number {number} must have the form {form}.")
        if flag == "--channel" and key in found:
            raise UserError(f"The channel {excerpt(key)} is given twice; keep one.")
        found[key] = value
    return found
