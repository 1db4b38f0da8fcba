"""ONNX Runtime, on a graph of one or two operators."""

import numpy as np

from rivals.arrays import PRODUCTS


def _graph_of(name, inputs, unsigned):
    """The operators with their attributes, of which the first takes all inputs; the inputs that
    vary; and the constants."""
    x, *rest = inputs
    if unsigned:
        # Without VNNI, products with signed weights saturate. Those with unsigned ones are exact.
        if name != "dense_int8":
            return None
        weights = (rest[0].T.astype(np.int16) + 128).astype(np.uint8)
        return [("MatMulInteger", {})], [x], [weights, np.uint8(0), np.uint8(128)]
    if name in PRODUCTS:
        return [("MatMul", {})], inputs, []
    if name == "gemv_int4":
        codes, scales = rest
        sizes = {"N": len(codes), "K": x.size, "block_size": x.size // scales.shape[1], "bits": 4}
        # At this level of accuracy the input stays float32, as it does in the definition.
        operator = "MatMulNBits", {"domain": "com.microsoft", "accuracy_level": 1, **sizes}
        return [operator], [x], [codes.reshape(*scales.shape, -1), scales.ravel()]
    chain, reshaped = {
        "dense": ([("Gemm", {"transB": 1})], None),
        "dense_gelu": ([("Gemm", {"transB": 1}), ("Gelu", {})], None),
        "dense_int8": ([("MatMulInteger", {})], np.transpose),
        "conv1x1": ([("Conv", {})], lambda w: w[..., None, None]),
        "conv3x3_nchw": ([("Conv", {"pads": (1,) * 4})], None),
        "conv7x7_nchw": ([("Conv", {"strides": (2, 2), "pads": (3,) * 4})], None),
        "softmax": ([("Softmax", {})], None),
        "layer_norm": ([("LayerNormalization", {})], None),
        "transpose": ([("Transpose", {})], None),
    }.get(name, (None, None))
    return chain and (chain, [x], list(map(reshaped, rest)) if reshaped else rest)


def onnxruntime_call(name, inputs, threads, unsigned=False):
    import onnx
    import onnxruntime
    from onnx import helper

    if not (found := _graph_of(name, inputs, unsigned)):
        return None
    chain, varying, fixed = found
    feed = {f"input{n}": array for n, array in enumerate(varying)}
    constants = [
        onnx.numpy_helper.from_array(np.asarray(a), f"constant{n}") for n, a in enumerate(fixed)
    ]
    nodes, operands = [], [*feed, *(constant.name for constant in constants)]
    for operator, attributes in chain:
        nodes.append(helper.make_node(operator, operands, [operator], **attributes))
        operands = [operator]
    declared = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for key, a in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(operands[0])]
    graph = helper.make_graph(nodes, name, declared, results, constants)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]
