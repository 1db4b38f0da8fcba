"""A subgraph as an ONNX model, whose weights stay in PyTorch's memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from onnx import ModelProto, TensorProto, helper
from torch.fx import Node

from tunecli.integrations.pytorch.backend.partition import Subgraph
from tunecli.integrations.pytorch.backend.symbols import expression
from tunecli.integrations.pytorch.backend.translation import OPSET, example, onnx_type

FAULT = "/fault"


def memory_order(node: Node) -> list[int]:
    """The dimensions of a result from the outermost in memory, as the rest of the graph expects."""
    tensor = example(node)
    return list(range(tensor.ndim) if tensor.is_contiguous() else tensor.dim_order())


def size_input(node: Node) -> str:
    """The name of an input whose only use is its length, which is the value of a symbol."""
    return f"/length_{expression(node)}"


def onnx_model(subgraph: Subgraph, inputs: Sequence[Node]) -> ModelProto:
    """It takes these of the subgraph's tensors and then its sizes, and lacks initializers for the
    others. Its outputs are in their `memory_order`. If there can be a fault, one more says so."""
    declared = [_declared(x.name, example(x).dtype, example(x).shape) for x in inputs]
    nodes = []
    for size in subgraph.sizes:
        declared.append(_declared(size_input(size), torch.uint8, [size]))
        nodes.append(helper.make_node("Shape", [size_input(size)], [str(expression(size))]))
    nodes += (node for call in subgraph.calls for node in call.nodes)
    outputs = []
    for node in subgraph.outputs:
        outputs.append(name := f"{node.name}/output")
        order = memory_order(node)
        attributes: Mapping[str, Any] = {} if order == sorted(order) else {"perm": order}
        operator = "Transpose" if attributes else "Identity"
        nodes.append(helper.make_node(operator, [node.name], [name], node.name, **attributes))
    if faults := [name for call in subgraph.calls for name in call.faults]:
        outputs.append(FAULT)
        nodes.append(helper.make_node("Max", faults, [FAULT]))
    results = [helper.make_tensor_value_info(x, TensorProto.UNDEFINED, None) for x in outputs]
    graph = helper.make_graph(nodes, "subgraph", declared, results)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def _declared(name: str, dtype: Any, shape: Sequence[Any]) -> Any:
    lengths = [int(x) if x.is_Integer else str(x) for x in map(expression, shape)]
    return helper.make_tensor_value_info(name, onnx_type(dtype), lengths)
