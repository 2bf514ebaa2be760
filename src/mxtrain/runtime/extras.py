"""The optional packages that some jobs need, checked before any work starts."""

import importlib.util

from mxtrain.job.errors import UserError

_EXTRAS = {
    "onnx": (("onnx", "onnxruntime"), "It works on Python 3.11 and 3.12."),
    "sagemaker": (("sagemaker_training",), "This needs a C compiler. Or use --image."),
    "torch": (("torch",), "Or use the torch image."),
}


def require_extras(**needs: str | None) -> None:
    """Raise one error for all missing extras. Each keyword is `extra=what needs it`, or None."""
    lines = []
    for extra, user in needs.items():
        packages, note = _EXTRAS[extra]
        if user and (missing := [name for name in packages if not importlib.util.find_spec(name)]):
            names = " and ".join(missing).replace("_", "-")
            lines.append(f"{user} needs {names}. Run: pip install 'mxtrain[{extra}]'. {note}")
    if lines:
        raise UserError("\n".join(lines))
