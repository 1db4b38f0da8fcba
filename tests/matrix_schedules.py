"""Products and attentions with the GPU sketch's first schedule, for tests of matrix tiles."""

import numpy as np

from support import emulated_mismatch, module, run_ptx
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import gpu_for
from tunecli.target.target import parse_target


def gpu(options="-arch=sm_80"):
    return gpu_for(parse_target(f"cuda {options}"))


A100 = gpu()


def product(m, n, k, dtype="float16", flips=(False, False), batch=(), other=None):
    a = te.placeholder((*batch, *(m, k)[:: -1 if flips[0] else 1]), dtype, name="A")
    b = te.placeholder((*batch, *(k, n)[:: -1 if flips[1] else 1]), other or dtype, name="B")
    return dag_of([a, b, ops.matmul(a, b, *flips, "int32" if "int" in dtype else dtype)])


def convolution(layout, batch, size, channels, filters, stride=1):
    is_last = layout == "NHWC"
    image = (batch, size, size, channels) if is_last else (batch, channels, size, size)
    window = (3, 3, channels, filters) if is_last else (filters, channels, 3, 3)
    x, w = te.placeholder(image, "float16", name="X"), te.placeholder(window, "float16", name="W")
    return dag_of([x, w, ops.relu(ops.conv2d(x, w, stride, 1, layout=layout))])


def attention(heads, length, depth, dtype="float16", causal=False):
    q, k, v = (te.placeholder((heads, length, depth), dtype, name=name) for name in "QKV")
    return dag_of([q, k, v, ops.attention(q, k, v, causal=causal)])


def steps_for(dag, tiles=None, target=A100, choices=None):
    """`tiles` are rows, columns, terms, a warp's rows and columns, stages and the group."""
    steps = GpuSpace(dag, target).derive(Chooser(choices)).candidate({}).steps
    for step in steps if tiles else ():
        if step[0] == "PR" and step[3].startswith("tunecli.matrix_tiles"):
            step[3] = "$".join(["tunecli.matrix_tiles", *map(str, tiles)])
    return steps


def checked(dag, tiles=None, target=A100, choices=None):
    """The binary, once it has passed in the emulator."""
    steps = steps_for(dag, tiles, target, choices)
    binary = module(dag, steps, target=target).compiled()
    assert emulated_mismatch(binary, dag=dag, steps=steps) is None
    return binary


def emulated(dag, binary, inputs):
    outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in dag.outputs]
    run_ptx(binary, inputs, outputs)
    return outputs
