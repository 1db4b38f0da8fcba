"""What a user would call instead of a tuned kernel, for each workload of the suite.

Each library has a function from a workload's name and inputs to a call that computes it, or None.
Where tunecli may pack an input ahead of time, so may the library.
"""

from pathlib import Path

import numpy as np

from tunecli.frontend.loader import load_workloads
from tunecli.reference.case import make_case

SUITE = Path(__file__).parent.parent / "workloads" / "benchmarks" / "suite.py"
WORKLOADS = {each.name: each for each in load_workloads(str(SUITE))}


def case_of(name):
    return make_case(WORKLOADS[name].define().dag, seed=7)


def relative_error(result, case):
    expected = case.expected[0].value.astype(float)
    return np.linalg.norm(np.reshape(result, expected.shape) - expected) / np.linalg.norm(expected)


def numpy_call(name, inputs, threads):
    x, w = inputs[0], inputs[-1]
    if name == "frobenius":
        return lambda: np.linalg.norm(x)
    operands = (x, w) if name.startswith("matmul") else (x, w.T) if name == "dense" else None
    if name == "conv1x1":
        operands = w, x.reshape(*x.shape[:2], -1)
    if operands:
        out = np.matmul(*operands)
        return lambda: np.matmul(*operands, out=out)
    return None


def torch_call(name, inputs, threads, device="cpu"):
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, *rest = tensors = [torch.from_numpy(array).to(device) for array in inputs]

    def in_nhwc(weights, finish=lambda y: y, **options):
        image = x.permute(0, 3, 1, 2)
        weights = weights.contiguous(memory_format=torch.channels_last)
        return lambda: finish(functional.conv2d(image, weights, **options)).permute(0, 2, 3, 1)

    def mean_of_three(t, axis):
        a, b, c = (t.narrow(axis, start, t.shape[axis] - 2) for start in range(3))
        return (a + b).add_(c).mul_(1 / 3)

    if name.startswith("matmul"):
        out = x @ rest[0]
        return lambda: torch.mm(*tensors, out=out)
    if name == "conv3x3_nhwc":
        return in_nhwc(rest[0].permute(3, 2, 0, 1), torch.relu_, bias=rest[1], padding=1)
    if name == "depthwise_nhwc":
        return in_nhwc(rest[0].permute(2, 0, 1).unsqueeze(1), padding=1, groups=x.shape[-1])
    calls = {
        "dense": lambda: functional.linear(*tensors),
        "dense_gelu": lambda: functional.gelu(functional.linear(*tensors)),
        "conv1x1": lambda: functional.conv2d(x, rest[0][..., None, None]),
        "conv7x7_nchw": lambda: functional.conv2d(*tensors, stride=2, padding=3),
        "softmax": lambda: x.softmax(-1),
        "layer_norm": lambda: functional.layer_norm(x, x.shape[1:], *rest),
        "attention": lambda: functional.scaled_dot_product_attention(*(t[None] for t in tensors)),
        "frobenius": lambda: torch.linalg.vector_norm(x),
        "blur": lambda: mean_of_three(mean_of_three(x, 1), 0),
        "l1_distance": lambda: torch.cdist(*tensors, p=1),
    }
    return calls.get(name)


def onnxruntime_call(name, inputs, threads):
    import onnx
    import onnxruntime
    from onnx import helper

    # The operators with their attributes, of which the first takes all inputs; how many inputs are
    # not constants; and the form that the constants take.
    chain, varying, reshaped = {
        "matmul": ([("MatMul", {})], 2, None),
        "dense": ([("Gemm", {"transB": 1})], 1, None),
        "dense_gelu": ([("Gemm", {"transB": 1}), ("Gelu", {})], 1, None),
        "dense_int8": ([("MatMulInteger", {})], 1, np.transpose),
        "conv1x1": ([("Conv", {})], 1, lambda w: w[..., None, None]),
        "conv7x7_nchw": ([("Conv", {"strides": (2, 2), "pads": (3,) * 4})], 1, None),
        "softmax": ([("Softmax", {})], 1, None),
        "layer_norm": ([("LayerNormalization", {})], 1, None),
    }.get("matmul" if name.startswith("matmul") else name, (None, 0, None))
    if chain is None:
        return None
    named = [(f"input{n}", array) for n, array in enumerate(inputs)]
    feed, nodes, operands = dict(named[:varying]), [], [key for key, _ in named]
    for operator, attributes in chain:
        nodes.append(helper.make_node(operator, operands, [operator], **attributes))
        operands = [operator]
    declared = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for key, a in feed.items()
    ]
    constants = [
        onnx.numpy_helper.from_array(reshaped(a) if reshaped else a, key)
        for key, a in named[varying:]
    ]
    results = [helper.make_empty_tensor_value_info(operands[0])]
    graph = helper.make_graph(nodes, name, declared, results, constants)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]


LIBRARIES = {"numpy": numpy_call, "torch": torch_call, "onnxruntime": onnxruntime_call}
