"""The commands and flags of `mxtrain`."""

import argparse
from pathlib import Path

from mxtrain.serving.config import MODEL_OPTIONS

_ANY_FLAG = "Any hyperparameter is also a flag, such as --batch-size 32; see `mxtrain describe`."
_EXAMPLES = """examples:
  mxtrain local --entry-point train.py --channel train=data --output out    run your script
  mxtrain serve out                                                         serve its model
  mxtrain local photos                                                      one folder per class
  mxtrain local sales.xlsx --label-column churned                           a table"""
_MODEL_OPTION_HELP = {
    "image_shape": "the size that images are scaled to",
    "resize": "the length of an image's shorter side, before any crop",
    "image_fit": "crop or whole",
    "normalization": "how pixels are scaled, such as imagenet or none",
    "rgb_mean": "the mean to subtract from each colour channel",
    "rgb_std": "the standard deviation to divide each colour channel by",
    "num_classes": "treat the output as this many class scores",
    "input_shape": "the shape of one sample; NAME=N,... for each of several inputs",
    "network_output": "return only this output or layer, by name or index",
    "load_epoch": "which PREFIX-NNNN.params to load; default: the last",
    "engine": "auto, mxnet or torch",
}


def own_flags(parser: argparse.ArgumentParser, name: str) -> list[str]:
    """The flags of that command, if it takes hyperparameters."""
    command = parser.get_default("commands").get(name)
    flags = list(command._option_string_actions) if command else []
    return flags if "--set" in flags else []


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mxtrain",
        usage="mxtrain COMMAND [--help] ...",
        description="Train and serve Apache MXNet models.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", prog="mxtrain")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def take_hyperparameters(command: argparse.ArgumentParser) -> None:
        command.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="set a hyperparameter"
        )
        command.add_argument(
            "--config", type=Path, metavar="FILE", help="hyperparameters in JSON, YAML or TOML"
        )
        command.epilog = _ANY_FLAG

    def take_script(command: argparse.ArgumentParser, summary: str) -> None:
        command.add_argument("--entry-point", type=Path, metavar="FILE", help=summary)
        command.add_argument(
            "--source-dir",
            type=Path,
            metavar="DIR",
            help="the script's folder, if it needs other modules or a requirements.txt",
        )

    local = add("local", "run a training job on this machine")
    local.usage = "mxtrain local [DATA] [--entry-point FILE] [OPTION...] [-- PROGRAM...]"
    local.add_argument(
        "command",
        nargs="*",
        metavar="DATA",
        help="the train channel: a folder, a file or an s3:// address",
    )
    take_script(local, "your training script; default: a built-in algorithm")
    local.add_argument(
        "--channel",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="an input such as train, validation or model: a folder, a file or an s3:// address",
    )
    take_hyperparameters(local)
    local.epilog = (
        "Any other flag is a hyperparameter, such as --batch-size 32. A script gets it as an "
        "argument; `mxtrain describe` lists those of the built-in algorithms. After --, PROGRAM "
        "is a command that calls mxtrain.fit, and runs on each host."
    )
    local.add_argument("--hosts", type=int, default=1, metavar="N", help="simulate N hosts")
    local.add_argument("--image", metavar="TAG", help="run each host as a container of this image")
    local.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="the results' folder; default: in runs/, named after the data",
    )
    local.add_argument("--upload", metavar="S3_URI", help="upload model.tar.gz to this address")
    local.add_argument(
        "--fresh", action="store_true", help="start again instead of resuming the job in --output"
    )
    local.add_argument("--demo", action="store_true", help="train on the bundled digits")

    inspect = add("inspect", "show what a job would read and choose, without training")
    inspect.add_argument(
        "data", nargs="?", metavar="DATA", help="the training data: a folder or a file"
    )
    inspect.add_argument(
        "--channel", action="append", default=[], metavar="NAME=PATH", help="as for `local`"
    )
    take_hyperparameters(inspect)
    inspect.add_argument("--json", action="store_true", help="print everything as JSON")

    def add_with_model(name: str, summary: str) -> argparse.ArgumentParser:
        command = add(name, summary)
        command.add_argument(
            "model", type=Path, metavar="MODEL", help="a folder, a model.tar.gz or a .params file"
        )
        take_hyperparameters(command)
        command.epilog = (
            "Hyperparameters that say how to read data or which device to use are also flags, "
            "such as --label-column NAME or --batch-size 32."
        )
        command.add_argument(
            "--input-shape",
            action="append",
            default=[],
            metavar="[NAME=]N,...",
            help="the shape of one sample, if the model's files lack it; repeat for each input",
        )
        return command

    predict = add_with_model("predict", "write a model's predictions for files or folders")
    predict.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="a file or folder")
    predict.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")
    predict.add_argument(
        "--format",
        choices=("csv", "jsonl", "npz"),
        help="default: from the extension of --output, or csv",
    )
    predict.add_argument(
        "--probabilities", action="store_true", help="also write every class's probability"
    )
    predict.add_argument("--raw", action="store_true", help="write the network's raw outputs")
    predict.add_argument(
        "--id-column", metavar="COLUMN", help="copy this column of the input to each prediction"
    )

    evaluate = add_with_model("evaluate", "print a model's metrics on labelled data as JSON")
    evaluate.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="a file or folder")

    export = add_with_model("export", "convert a model to ONNX")
    export.add_argument("output", type=Path, metavar="FILE.onnx", help="the file to write")

    serve = add("serve", "serve a model over HTTP, as a SageMaker endpoint does")
    serve.add_argument(
        "model",
        nargs="?",
        type=Path,
        metavar="MODEL",
        help="a folder or a model.tar.gz; default: /opt/ml/model",
    )
    take_script(
        serve,
        "a script with model_fn or other handlers; default: MODEL/code/inference.py, or the "
        "script that trained the model in a local job",
    )
    serve.add_argument("--host", metavar="H", help="default: 127.0.0.1, or 0.0.0.0 in an image")
    serve.add_argument("--port", type=int, metavar="P", help="default: 8080; 0 picks a free port")
    loading = serve.add_argument_group(
        "for a model with no script", "Each is also a variable, such as MXTRAIN_IMAGE_SHAPE."
    )
    for name in MODEL_OPTIONS:
        flag = f"--{name.replace('_', '-')}"
        loading.add_argument(flag, action="append", metavar="VALUE", help=_MODEL_OPTION_HELP[name])

    train = add("train", "the container's entrypoint: run the job in /opt/ml")
    train.add_argument(
        "command", nargs="*", help="after --: a program that calls mxtrain.fit, run as the worker"
    )

    launch = add("launch", "inside a SageMaker container: run a script for SDK v3")
    launch.add_argument("program", help="the script, relative to the working directory")
    launch.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="passed to the script after the hyperparameters"
    )

    describe = add("describe", "list the hyperparameters and metric regexes")
    describe.add_argument(
        "name", nargs="?", metavar="NAME", help="one hyperparameter, or a word to search for"
    )
    describe.add_argument("--format", choices=("text", "json", "markdown"), default="text")
    describe.add_argument(
        "--json", dest="format", action="store_const", const="json", help="short for --format json"
    )

    doctor = add("doctor", "show the CPUs, GPUs, libraries and engine that a job would use")
    doctor.add_argument(
        "--train", action="store_true", help="also train a small network to check each engine"
    )
    parser.set_defaults(commands=commands.choices)
    return parser
