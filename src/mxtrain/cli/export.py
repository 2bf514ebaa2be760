"""`mxtrain export`: a trained model as ONNX."""

import argparse

from mxtrain.cli.model_options import model_of
from mxtrain.job.errors import UserError


def run(options: argparse.Namespace) -> int:
    if options.output.suffix.lower() != ".onnx":
        raise UserError(f"{options.output} must end in .onnx, so that no other file is replaced.")
    error = model_of(options).export_onnx(options.output)
    print(f"Wrote {options.output}; ONNX Runtime matches MXNet to within {error:.1g}")
    return 0
