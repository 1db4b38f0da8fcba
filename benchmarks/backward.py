"""Times derived backward passes beside PyTorch's. Ours compute again what they need of the forward
pass, so PyTorch's time is given both without and with its forward pass.

    python benchmarks/backward.py [--seconds 5] [--threads N] [NAME ...]
"""

import argparse
import timeit

import numpy as np
import torch
import torch.nn.functional as F

import tunecli
from tunecli import ops, te


def conv(stride, padding, groups=1):
    return (
        lambda x, w: ops.conv2d(x, w, stride, padding, groups=groups),
        lambda x, w: F.conv2d(x, w, None, stride, padding, 1, groups),
    )


CASES = {
    "matmul": (ops.matmul, torch.matmul, (512, 512), (512, 512)),
    "dense_gelu": (
        lambda *x: ops.gelu(ops.dense(*x)),
        lambda *x: F.gelu(F.linear(*x)),
        *((128, 768), (1024, 768), (1024,)),
    ),
    "conv3x3": (*conv(1, 1), (4, 64, 28, 28), (64, 64, 3, 3)),
    "conv3x3_stride2": (*conv(2, 1), (4, 64, 56, 56), (64, 64, 3, 3)),
    "conv1x1": (*conv(1, 0), (4, 128, 28, 28), (128, 128, 1, 1)),
    "depthwise": (*conv(1, 1, 96), (4, 96, 56, 56), (96, 1, 3, 3)),
    "max_pool": (
        lambda x: ops.pool(x, 3, 2, padding=1),
        lambda x: F.max_pool2d(x, 3, 2, 1),
        (4, 32, 112, 112),
    ),
    "softmax": (ops.softmax, lambda x: x.softmax(-1), (1024, 1024)),
    "layer_norm": (
        ops.layer_norm,
        lambda x, g, b: F.layer_norm(x, g.shape, g, b),
        *((512, 768), (768,), (768,)),
    ),
    "attention": (ops.attention, F.scaled_dot_product_attention, *[(1, 12, 256, 64)] * 3),
}


def milliseconds_in_turns(*calls):
    rounds = [[min(timeit.repeat(call, number=1, repeat=4)) for call in calls] for _ in range(9)]
    return 1e3 * np.min(rounds, axis=0)


def compare(name, seconds, threads):
    ours, theirs, *shapes = CASES[name]

    @tunecli.workload(name=name)
    def forward():
        inputs = [te.placeholder(shape, name="X") for shape in shapes]
        return [*inputs, ours(*inputs)]

    kernel = tunecli.compile(tunecli.backward(forward), seconds=seconds, threads=threads)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    seed = torch.randn_like(result := theirs(*inputs))
    arrays = [x.detach().numpy() for x in (*inputs, seed)]
    out = kernel(*arrays)
    expected = torch.autograd.grad(result, inputs, seed, retain_graph=True)
    for own, other in zip(out if isinstance(out, tuple) else [out], expected):
        np.testing.assert_allclose(own, other, atol=1e-4 * float(other.abs().max()))
    times = milliseconds_in_turns(
        lambda: kernel(*arrays, out=out),
        lambda: torch.autograd.grad(result, inputs, seed, retain_graph=True),
        lambda: torch.autograd.grad(theirs(*inputs), inputs, seed),
    )
    print(f"{name:16}", *(f"{x:12.2f}" for x in times), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seconds", type=float, help="Default: the first choice.")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"{'ms':16}", *(f"{x:>12}" for x in ("tunecli", "PyTorch", "with forward")))
    for each in options.names or CASES:
        compare(each, options.seconds, options.threads)
