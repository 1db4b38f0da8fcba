"""What `torch.compile(module, backend="tunecli")` calls with each graph that Dynamo captures."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Node

from tunecli.api.keywords import declared_keywords
from tunecli.errors import TunecliError, warn
from tunecli.integrations.pytorch.backend.snapshot import WHOLE_BYTES
from tunecli.models.onnx.file import require_onnx
from tunecli.tuning.options import TuneOptions

_OPTIONS = ("log", "seconds", "threads", "rewrites", "seed", "precision", "freezing")


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    require_onnx()
    from tunecli.integrations.pytorch.backend.decompositions import decompositions

    if mode:
        raise TunecliError('the back end has no modes; give it time with options={"seconds": 60}')
    given = declared_keywords("the back end", options or {}, _OPTIONS)
    freezes = bool(given.pop("freezing", True))
    _warn_of_graph_break(module)
    compiler = partial(_compiled, TuneOptions(**given), freezes)
    results = module.graph.output_node().all_input_nodes
    if any(getattr(x.meta.get("example_value"), "requires_grad", False) for x in results):
        return _with_gradients(module, examples)
    backend = aot_autograd(
        inference_compiler=compiler,
        fw_compiler=lambda graph, values: make_boxed_func(_with_gradients(graph, values)),
        decompositions=decompositions(),
    )
    return backend(module, examples)


def _warn_of_graph_break(module: GraphModule) -> None:
    cause: Any = getattr(module, "compile_subgraph_reason", None)
    if cause and cause.graph_break and cause.user_stack:
        frame = cause.user_stack[-1]
        warn(
            f"torch.compile: Dynamo cannot capture all of {frame.filename}:{frame.lineno}, so that "
            f"runs in PyTorch (TORCH_LOGS=graph_breaks says why): {frame.line}"
        )


def _with_gradients(module: GraphModule, _: Sequence[Any]) -> Any:
    warn(
        "torch.compile: a graph runs in PyTorch, since it needs gradients; "
        "for inference, call it under torch.no_grad()"
    )
    return module.forward


def _compiled(options: TuneOptions, freezes: bool, module: GraphModule, _: Sequence[Any]) -> Any:
    from tunecli.integrations.pytorch.backend.compiled import CompiledSubgraph
    from tunecli.integrations.pytorch.backend.partition import Partition

    weights = _weights(module) if freezes else set()
    partition = Partition(module, lambda part: CompiledSubgraph(part, weights, options).run)
    if partition.left:
        counts = (f"{name} ({n})" if n > 1 else name for name, n in partition.left.most_common())
        warn(f"torch.compile: these operators run in PyTorch: {', '.join(counts)}")
    return make_boxed_func(partition.module.forward)


def _weights(module: GraphModule) -> set[Node]:
    """Parameters, buffers and constants that the graph does not write. A scalar or a mask would be
    compiled into a kernel, so it stays an input, and a new value costs nothing."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    written = {n for n, each in enumerate(metadata.input_info) if each.mutates_data}
    nodes = [inputs[n] for n in metadata.static_input_indices if n not in written]
    return set(filter(_can_be_packed, (*nodes, *module.graph.find_nodes(op="get_attr"))))


def _can_be_packed(node: Node) -> bool:
    tensor = node.meta.get("val")
    if not torch.is_tensor(tensor) or any(isinstance(x, torch.SymInt) for x in tensor.shape):
        return False
    # Packing would only copy a large table, and a write to one of its rows could then be missed.
    is_table = all(user.target is torch.ops.aten.embedding.default for user in node.users)
    if is_table and tensor.nbytes > WHOLE_BYTES:
        return False
    return bool(tensor.numel() > 1 and tensor.dtype != torch.bool)
