"""Small ONNX models, written in onnx's text form."""

import numpy as np
from onnx import numpy_helper, parser


def parsed(text, opset=18, **weights):
    """A weight is an array, or a shape for random floats. A node is named after its result."""
    imports = f'["" : {opset}, "com.microsoft" : 1]'
    model = parser.parse_model(f"<ir_version: 9, opset_import: {imports}> {text}")
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = rng.standard_normal(weight, np.float32) / np.float32(max(weight) ** 0.5)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def perceptron(rows="rows", width=24):
    return parsed(
        f"""net (float[{rows}, 16] x) => (float[{rows}, 8] y) {{
            a = MatMul(x, w1)  b = Tanh(a)  c = Add(b, bias)  d = Relu(c)  y = MatMul(d, w2)
        }}""",
        w1=(16, width),
        bias=(width,),
        w2=(width, 8),
    )
