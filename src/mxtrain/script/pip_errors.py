"""Finds the cause of a failed installation in pip's output, and names the remedy."""

import re
from importlib import metadata
from platform import python_version

from mxtrain.script.old_pins import MXNET_VERSION

_CONFLICT = re.compile(r"^The conflict is caused by:\n(.*?)^(?! )", re.DOTALL | re.MULTILINE)
_BUILD_OUTPUT = re.compile(
    r"lines of output\]\n(.*?)^ *\[end of output\]", re.DOTALL | re.MULTILINE
)
_PACKAGE = re.compile(r"^ *(?:Collecting|Processing|Building wheel for) (\S+)", re.MULTILINE)
_NO_CONNECTION = re.compile(r"connection broken by '(.*)': ")
_BAD_METADATA = re.compile(r"Ignoring version .* since it has invalid metadata:\n.*")
_LEVEL_PREFIX = re.compile(r"^error: ", re.IGNORECASE | re.MULTILINE)
_MAX_CAUSE_LENGTH = 700  # SageMaker shows the first 1024 characters of a failure


def explain_failure(what: str, output: str) -> str:
    remedy, cause = _diagnose(output)
    cause = _LEVEL_PREFIX.sub("", cause)  # the job's log adds its own ERROR: to every line
    return f"pip cannot install {what}. {remedy}pip reported:\n{cause.strip()}"


def _diagnose(output: str) -> tuple[str, str]:
    if conflict := _CONFLICT.search(output):
        requirements = [
            line.strip() for line in conflict[1].splitlines() if "(constraint)" not in line
        ]
        # While backtracking, pip also reports conflicts with versions that nobody asked for.
        named = set(re.findall(r"depends on ([\w.-]+)", conflict[1].lower()))
        if re.search(r"\(constraint\) (numpy|mxnet)", conflict[1]) and named <= {"numpy", "mxnet"}:
            return (
                f"It conflicts with MXNet {MXNET_VERSION} and numpy {metadata.version('numpy')}, "
                "which a script cannot replace. Remove or loosen that requirement, or choose a "
                "version of the package that supports them. ",
                "\n".join(requirements),
            )
        return "Its requirements conflict; loosen one of them. ", conflict[1]
    if build := _BUILD_OUTPUT.search(output):
        package = ["A package", *_PACKAGE.findall(output, 0, build.start())][-1].rpartition("/")[2]
        return (
            f"{package} failed to build from source. Choose a version that has a wheel for Python "
            f"{python_version()}. ",
            _errors_in(build[1], r"(?i:error)\b|Exception\b"),
        )
    if rejected := _BAD_METADATA.search(output):
        return 'This pip rejects old metadata; install "pip<24.1" alongside mxtrain. ', rejected[0]
    errors = _errors_in(output, r"^(?i:error)\b(?!: Ignored)")
    if broken := _NO_CONNECTION.search(output):
        return (
            "It cannot reach the package index. Without network access, put the wheels next to the "
            "script and add --no-index and --find-links lines to the requirements. ",
            f"{broken[1][-200:]}\n{errors}",
        )
    if "No matching distribution" in output:
        return f"Check that the name and version exist for Python {python_version()}. ", errors
    return "", errors


def _errors_in(output: str, pattern: str) -> str:
    """The last lines that match `pattern`, or the last lines if none do, with long ones cut."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    chosen = [line for line in lines if re.search(pattern, line)] or lines
    short = (line if len(line) < 300 else f"{line[:150]} ... {line[-140:]}" for line in chosen[-4:])
    return "\n".join(short)[-_MAX_CAUSE_LENGTH:]
