"""Detects a script's kind of entry point without running it, and builds its command line."""

import ast
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.script.spec import ScriptSpec

Kind = Literal["script", "function", "package", "executable"]
KEYWORDS = (
    "channel_input_dirs",
    "current_host",
    "hosts",
    "hyperparameters",
    "input_data_config",
    "model_dir",
    "num_cpus",
    "num_gpus",
    "output_data_dir",
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def entry_kind(spec: ScriptSpec) -> Kind:
    """Classify the entry point as AWS's toolkit does, checking for the function interface first."""
    is_python = spec.program.endswith(".py")
    interface, reason = spec.interface, "set by sagemaker_mxtrain_interface"
    if interface == "auto" and is_python and spec.file.is_file():
        interface, reason = detect_interface(spec.file)
    elif interface == "auto":
        reason = "it is not a Python file"
    if interface == "function" and not is_python:
        raise UserError(
            f"sagemaker_mxtrain_interface=function needs a .py file, not {spec.program}. "
            "Remove that hyperparameter."
        )
    if interface == "function":
        log.info("Calling train() in %s (%s)", spec.program, reason)
        return "function"
    log.info("Running %s as a program (%s)", spec.program, reason)
    if is_package(spec):
        return "package"
    return "script" if is_python else "executable"


def is_package(spec: ScriptSpec) -> bool:
    return not spec.program.endswith(".sh") and Path(spec.code, "setup.py").is_file()


def command_for(kind: Kind, spec: ScriptSpec, python: Path, arguments: list[str]) -> list[str]:
    if kind == "function":
        return [str(python), "-P", "-m", "mxtrain.script.inside.function"]
    if kind == "package":
        return [str(python), "-m", spec.program.removesuffix(".py").replace("/", "."), *arguments]
    if kind == "script":
        return [str(python), "--", spec.program, *arguments]
    return [*_interpreter(spec.file), f"./{spec.program}", *arguments]


def _interpreter(file: Path) -> list[str]:
    """Parse the #! line ourselves: the file may be non-executable and on a read-only mount."""
    if not file.is_file():
        raise UserError(f"{file} does not exist. Use a path relative to the source folder.")
    with file.open("rb") as stream:
        first = stream.readline(4096)
    if first.startswith(b"\x7fELF"):
        if not os.access(file, os.X_OK):
            file.chmod(0o755)
        return []
    marked = first.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
    if marked or b"\r" in first:
        raise UserError(
            f"{file.name} has Windows line endings or a byte order mark, which break shell "
            "scripts. Save it as plain UTF-8 with LF endings."
        )
    named = os.fsdecode(first[2:]).strip().split(None, 1) if first.startswith(b"#!") else []
    return named or ["/bin/sh"]


def detect_interface(file: Path) -> tuple[str, str]:
    """Return `script` or `function`, and the reason for the choice."""
    statements = list(_top_level(_parse(file).body))
    bindings = [each for each in statements if "train" in _bound_by(each)]
    functions = [each for each in bindings if isinstance(each, ast.FunctionDef)]
    imported = any(isinstance(each, ast.ImportFrom) for each in bindings)
    if not functions and not imported:
        return "script", "it has no train function"
    if any(_is_main_guard(each) for each in statements):
        return "script", "it has a __main__ guard"
    if _runs_train(statements):
        return "script", "it calls train() itself"
    if functions and (unknown := _unknown_parameters(functions[-1].args)):
        raise UserError(
            f"{file.name} has no main program, and its train() needs {', '.join(unknown)}, which "
            "the job cannot supply. Call train() yourself, or use only these parameters: "
            f"{', '.join(KEYWORDS)}. To run the file as it is, set "
            "sagemaker_mxtrain_interface=script."
        )
    return "function", "it has a train function and no main program"


def _parse(file: Path) -> ast.Module:
    content = file.read_bytes()
    if b"\0" in content:
        raise UserError(f"Python cannot read {file.name}: it has null bytes. Save it as UTF-8.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content, file.name)
    except SyntaxError as error:
        raise UserError(
            f"{file.name}, line {error.lineno}: {type(error).__name__}: {error.msg}. The script "
            "must be Python 3, saved as UTF-8."
        ) from None


def _top_level(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the statements that an import would run, flattening `if` and `try` blocks."""
    for node in nodes:
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _top_level(ast.iter_child_nodes(node))
        else:
            yield node


def _is_main_guard(node: ast.AST) -> bool:
    constants = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
    return isinstance(node, ast.expr) and "__main__" in constants and "__name__" in _read_by(node)


def _bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.ImportFrom):
        return {alias.asname or alias.name for alias in node.names}
    if isinstance(node, ast.Assign):
        return {each.id for each in node.targets if isinstance(each, ast.Name)}
    return set()


def _read_by(node: ast.AST) -> set[str]:
    """The module-level names that a node reads, excluding a function's local variables."""
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    read = {each.id for each in names if isinstance(each.ctx, ast.Load)}
    if not isinstance(node, ast.FunctionDef):
        return read
    local = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return read - local - {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}


def _runs_train(statements: list[ast.AST]) -> bool:
    """Whether a top-level call reaches `train`, directly or through other functions."""
    reached: set[str] = set()
    for statement in statements:
        calls = any(isinstance(each, ast.Call) for each in ast.walk(statement))
        wraps_train = "train" in _bound_by(statement)
        if calls and not isinstance(statement, _DEFINITIONS) and not wraps_train:
            reached |= _read_by(statement)
    while True:
        called = [each for each in statements if _bound_by(each) & reached]
        if not (more := {name for each in called for name in _read_by(each)} - reached):
            return "train" in reached
        reached |= more


def _unknown_parameters(parameters: ast.arguments) -> list[str]:
    positional = [*parameters.posonlyargs, *parameters.args]
    required = positional[: len(positional) - len(parameters.defaults)]
    keyword_only = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
    required += [parameter for parameter, default in keyword_only if default is None]
    return [each.arg for each in required if each.arg not in KEYWORDS]
