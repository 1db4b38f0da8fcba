"""What a call of a kernel on PyTorch's tensors costs, beside an empty custom operator.

    python benchmarks/torch_calls.py

The kernel adds four numbers. The empty operators only allocate their output: one is made with
`torch.library.custom_op`, and a bare one with `torch.library.Library`, which has no gradient.
An eager call of a kernel skips the dispatcher, so the operator that graphs hold is timed too.

Then a threaded product takes turns with PyTorch's parallel operators. If their threads got in each
other's way, a turn of both would take longer than the two alone.
"""

import time
import timeit
from statistics import median

import torch

import tunecli
from tunecli import ops, te
from tunecli.integrations.pytorch.keys import key_of

CHAIN = 20  # Calls in a compiled function, whose own cost they share.


def add(dtype):
    A, B = te.placeholder((4,), dtype, name="A"), te.placeholder((4,), dtype, name="B")
    return [A, B, te.compute((4,), lambda i: A[i] + B[i], name="C")]


def product(n):
    A, B = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    return [A, B, ops.matmul(A, B)]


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


def microseconds(functions, x, number, clock):
    """Of a call of each function, in 50 rounds. They take turns, so a slow spell falls on all."""
    timers = [timeit.Timer("f(x, x)", timer=clock, globals={"f": f, "x": x}) for f in functions]
    rounds = [[1e6 * timer.timeit(number) / number for timer in timers] for _ in range(50)]
    return list(zip(*rounds))


def print_call_costs():
    kernel, half = (tunecli.compile(add, args=(dtype,)) for dtype in ("float32", "bfloat16"))
    key, plain, tracked = key_of(kernel), torch.ones(4), torch.ones(4, requires_grad=True)
    operator = torch.ops.tunecli.call.default
    # The operator needs a lambda around it, so its rivals get one too.
    wrapped = [
        lambda a, b: operator(key, [a, b], []),
        lambda a, b: custom(a, b),
        lambda a, b: bare(a, b),
    ]
    rows = {
        "eager": (plain, 1, [kernel, custom, bare]),
        "eager, bfloat16": (plain.bfloat16(), 1, [half, custom, bare]),
        "eager, with gradients": (tracked, 1, [kernel, custom]),
        "the operator itself": (plain, 1, wrapped),
        "inside torch.compile": (plain, CHAIN, list(map(compiled, [kernel, custom, bare]))),
    }
    titles = "kernel", "custom_op", "beyond it", "bare", "beyond it"
    print(f"{'us a call, at best':22}", *(f"{title:>10}" for title in titles))
    excesses = {}
    for title, (x, calls, functions) in rows.items():
        times = microseconds(functions, x, 400 // calls, time.thread_time)
        own, *empty = (min(each) / calls for each in times)
        print(f"{title:22} {own:10.2f}", *(f"{each:10.2f} {own - each:+10.2f}" for each in empty))
        excesses[title] = own - empty[0]
    worst = max(excesses, key=excesses.get)
    print(f"A kernel costs at most {excesses[worst]:+.2f} us beyond an empty custom_op ({worst}).")


def print_turns():
    titles = "kernel", "PyTorch", "in turns", "over sum"
    heading = f"median us, {torch.get_num_threads()} threads"
    print(f"\n{heading:22}", *(f"{title:>10}" for title in titles))
    for n, number in ((256, 20), (768, 2)):
        kernel, x = tunecli.compile(product, args=(n,)), torch.rand(n, n)
        for name, other in (("add", torch.add), ("mm", torch.mm)):

            def both(a, b, kernel=kernel, other=other):
                kernel(a, b)
                other(a, b)

            times = microseconds([kernel, other, both], x, number, time.perf_counter)
            own, theirs, turns = map(median, times)
            figures = (f"{each:10.1f}" for each in (own, theirs, turns))
            print(f"{f'{name}, {n} x {n}':22}", *figures, f"{turns / (own + theirs):10.2f}")


if __name__ == "__main__":
    print_call_costs()
    print_turns()
