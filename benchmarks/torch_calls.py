"""What a call of a kernel on PyTorch's tensors costs, beside an empty custom operator.

    python benchmarks/torch_calls.py

The kernel adds four numbers. The empty operators only allocate their output: one is made with
`torch.library.custom_op`, and a bare one with `torch.library.Library`, which has no gradient.
"""

import time
import timeit
from collections import defaultdict

import torch

import tunecli
from tunecli import te
from tunecli.integrations.pytorch.keys import key_of

CHAIN = 20  # Calls in a compiled function, whose own cost they share.


def add(dtype):
    A, B = te.placeholder((4,), dtype, name="A"), te.placeholder((4,), dtype, name="B")
    return [A, B, te.compute((4,), lambda i: A[i] + B[i], name="C")]


def allocate(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(a)


custom = torch.library.custom_op("empty::custom", allocate, mutates_args=())
custom.register_fake(allocate)
custom.register_autograd(
    lambda context, gradient: (gradient, gradient),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
library = torch.library.Library("empty", "FRAGMENT")
library.define("bare(Tensor a, Tensor b) -> Tensor")
library.impl("bare", allocate, "CompositeExplicitAutograd")
bare = torch.ops.empty.bare.default


def compiled(function):
    def chain(a, b):
        for _ in range(CHAIN):
            a = function(a, b)
        return a

    return torch.compile(chain, fullgraph=True)


def main():
    kernel, half = (tunecli.compile(add, args=(dtype,)) for dtype in ("float32", "bfloat16"))
    key, plain, tracked = key_of(kernel), torch.ones(4), torch.ones(4, requires_grad=True)
    operator = torch.ops.tunecli.call.default
    rows = {
        "eager": (plain, 1, [kernel, custom, bare]),
        "eager, bfloat16": (plain.bfloat16(), 1, [half, custom, bare]),
        "eager, with gradients": (tracked, 1, [kernel, custom]),
        "the operator itself": (plain, 1, [lambda a, b: operator(key, [a, b]), custom, bare]),
        "inside torch.compile": (plain, CHAIN, list(map(compiled, [kernel, custom, bare]))),
    }
    print(f"{'us a call':22} {'kernel':>9} {'custom_op':>9} {'bare':>9}")
    for title, (x, calls, functions) in rows.items():
        times, number = defaultdict(list), 400 // calls
        for _ in range(50):  # In turns, so that a slow spell falls on all alike.
            for function in functions:
                names = {"f": function, "x": x}
                seconds = timeit.timeit("f(x, x)", "", time.thread_time, number, names)
                times[function].append(1e6 * seconds / number / calls)
        print(f"{title:22}", *(f"{min(each):9.2f}" for each in times.values()))


if __name__ == "__main__":
    main()
