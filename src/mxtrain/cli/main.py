"""The `mxtrain` command. Each subcommand imports what it needs, and no more."""

import importlib
import io
import sys
from collections.abc import Sequence

from mxtrain.cli.arguments import parse_arguments
from mxtrain.job.errors import JobError
from mxtrain.job.logs import discard_standard_output


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parse_arguments(list(sys.argv[1:] if arguments is None else arguments))
        return importlib.import_module(f"mxtrain.cli.{options.subcommand}").run(options)
    except JobError as error:
        print(f"mxtrain: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `| head`; Python's last flush must not fail again
        discard_standard_output()
        return 141
    except OSError as error:  # such as a full disk, or a folder that this user may not open
        print(f"mxtrain: {error}. Check its permissions and the free disk space.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
