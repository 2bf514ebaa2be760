"""Fixes the converters in MXNet's ONNX exporter that fail with current versions of onnx."""

from typing import Any


def fix_converters(exporter: Any) -> None:
    """Patch `exporter`, the package mxnet.onnx.mx2onnx."""
    if not (converters := exporter._export_onnx.MXNetGraph.registry_.get(13)):
        return  # onnx is too old, or cannot be imported (for example, with an old protobuf)
    flattening = converters["SoftmaxOutput"]

    def softmax_output(node: dict[str, Any], **context: Any) -> list[Any]:
        from onnx.helper import make_node

        # The converter of opset 13 looks up the label too, which the exporter has left out.
        node = {**node, "inputs": node["inputs"][:1]}
        for attribute, axis in (("multi_output", 1), ("preserve_shape", -1)):  # it ignores these
            if node.get("attrs", {}).get(attribute) in ("True", "true", "1"):
                source, output = node["inputs"][0][:2]
                scores = context["outputs_lookup"][source][output].name
                return [make_node("Softmax", [scores], [node["name"]], axis=axis)]
        return flattening(node, **context)

    converters["SoftmaxOutput"] = softmax_output
