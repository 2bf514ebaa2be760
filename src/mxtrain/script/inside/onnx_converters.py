"""Mends the converters of MXNet's ONNX exporter that fail with today's onnx package."""

from typing import Any


def mend_converters(exporter: Any) -> None:
    """`exporter` is the package mxnet.onnx.mx2onnx."""
    if not (converters := exporter._export_onnx.MXNetGraph.registry_.get(13)):
        return  # onnx cannot be imported, as beside an old protobuf, or is itself older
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
