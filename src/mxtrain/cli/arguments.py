"""Reads the command line, on which any hyperparameter is a flag."""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mxtrain.cli.parser import make_parser, own_flags
from mxtrain.job.access import check_reachable
from mxtrain.job.errors import UserError, excerpt

_SCRIPT_FLAG = re.compile(r"^--(entry[-_]point|source[-_]dir)(?==|$)")
_NO_ENTRY_POINT = "--source-dir needs --entry-point, to name the script in that folder."
_TRUTH_VALUES = ("true", "false", "yes", "no", "on", "off", "1", "0")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = make_parser()
    end = words.index("--") if "--" in words else len(words)
    head, tail = words[:end], words[end:]
    unknown: list[str] = []
    own = own_flags(parser, words[0] if words else "")
    # The SDK spells these flags with underscores.
    respelled = [_SCRIPT_FLAG.sub(lambda flag: flag[0].replace("_", "-"), word) for word in head]
    has_script = any(word.partition("=")[0] == "--entry-point" for word in respelled)
    if has_script:
        head = respelled
    else:  # with --sagemaker-program, --source-dir may be the script's own flag
        own = [flag for flag in own if not _SCRIPT_FLAG.match(flag)]
    if own:
        head = list(_flags_as_set(head, own, unknown, has_script=has_script))
    is_local = words[:1] == ["local"]
    options = parser.parse_args(head if is_local else head + tail)
    if options.version:
        from importlib.metadata import version

        print(f"mxtrain {version('mxtrain')}")
        parser.exit()
    if not options.subcommand:
        parser.exit(2, parser.format_help())
    if is_local:
        if options.command:
            data, *others = options.command
            if others:
                parser.error(
                    f"unexpected argument {others[0]}. Pass one DATA, further data with "
                    "--channel NAME=PATH, a script with --entry-point, and a program after --"
                )
            options.channel = [f"train={data}", *options.channel]
        if options.entry_point:
            code, program = script_of(options)
            options.channel = [*options.channel, f"code={code}"]
            options.set = [*options.set, f"sagemaker_program={program}"]
        options.command = tail[1:]
    options.unknown_flags = unknown
    return options


def hyperparameters_of(options: argparse.Namespace) -> dict[str, str]:
    """The hyperparameters of --config, overridden by those on the command line."""
    from mxtrain.tasks.registry import SCHEMA

    given = pairs("--set", "KEY=VALUE", options.set)
    stored: dict[str, str] = {}
    if options.config:
        from mxtrain.cli.config_file import read_config_file

        stored = read_config_file(options.config)
    if "sagemaker_program" in stored | given:  # a script has its own hyperparameters
        return stored | given
    if any(_SCRIPT_FLAG.match(f"--{name}") for name in options.unknown_flags):
        raise UserError(_NO_ENTRY_POINT)
    if mistakes := SCHEMA.parse(dict.fromkeys(options.unknown_flags))[1]:
        raise UserError(" ".join(mistakes))
    given = {key.replace("-", "_"): value for key, value in given.items()}  # the last one counts
    replaced = SCHEMA.names_of(given)
    return {k: v for k, v in stored.items() if SCHEMA.name_of(k) not in replaced} | given


def script_of(options: argparse.Namespace) -> tuple[Path, str]:
    """The code to copy and the script's name in it, as the SDK's estimators take them."""
    script, folder = options.entry_point, options.source_dir
    if not script:
        raise UserError(_NO_ENTRY_POINT)
    if not folder:
        check_reachable(script, "--entry-point: ")
        if script.is_dir():
            raise UserError(f"{script} is a folder. Use --source-dir {script} --entry-point FILE.")
        return script.absolute(), script.name
    check_reachable(folder, "--source-dir: ")
    folder = Path(os.path.abspath(folder))  # noqa: PTH100, since links must stay as they are
    for file in (Path(os.path.abspath(each)) for each in (folder / script, script)):  # noqa: PTH100
        if file.is_relative_to(folder) and file.is_file():
            return folder, str(file.relative_to(folder))
    raise UserError(f"There is no {script} in {folder}. Check --entry-point and --source-dir.")


def _flags_as_set(
    words: list[str], own: list[str], unknown: list[str], *, has_script: bool
) -> Iterator[str]:
    """Rewrite `--epochs 5`, `--random-flip` and `--no-report` as --set's pairs."""
    rest = words[::-1]
    while rest:
        flag, equals, value = (word := rest.pop()).partition("=")
        if not flag.startswith("--") or flag in own:
            yield word
            continue
        from mxtrain.tasks.registry import SCHEMA

        key, following = flag[2:], rest[-1] if rest else "--"
        if not has_script and not SCHEMA.name_of(key):
            if key.startswith("no-") and SCHEMA.is_switch(key[3:]) and not equals:
                yield f"--set={key[3:]}=false"
                continue
            if any(each.startswith(flag) for each in own):  # argparse accepts abbreviations
                yield word
                continue
            unknown.append(key)
        if not equals:
            is_switch = not has_script and SCHEMA.is_switch(key)
            is_bare = following.startswith("--") or (
                is_switch and following.lower() not in _TRUTH_VALUES
            )
            if is_bare and has_script:
                raise UserError(
                    f"{flag} needs a value. SageMaker cannot pass a flag without one, so "
                    f"action='store_true' does not work. Make the script accept one: {flag} true"
                )
            value = "true" if is_bare else rest.pop()
        # The SDK's own keys, such as sagemaker_program, are looked up as they are written.
        yield f"--set={key.replace('-', '_') if key.startswith('sagemaker') else key}={value}"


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
