"""Tunes the layers of a network under one budget, shared by expected gain and shared evenly, and
sets the weighted totals beside those of the first choices and of PyTorch.

    python benchmarks/networks.py [resnet50 | bert_base] [--time 5m] [--keep FOLDER]

Timing is as in `suite.py`. For a convolution PyTorch has the better of its plain call and of the
one that its compiler makes, with the weights packed ahead and the ReLU fused.
"""

import argparse
import tempfile
from functools import partial
from math import inf
from pathlib import Path

from contenders import best_time, contenders, our_call, tune
from rivals import relative_error

from tunecli.frontend.definitions import definitions_of
from tunecli.records.record import Task
from tunecli.reference.arithmetic import Arithmetic
from tunecli.reference.case import make_case
from tunecli.target.host import this_host

NETWORKS = Path(__file__).parent.parent / "workloads" / "networks"
RUNS = {"by gain": [], "evenly": ["--evenly"], "no tuning": ["--trials", 0]}
ROUNDS = 7


def torch_layer(name, arguments, inputs):
    import torch
    from torch.nn import functional

    torch.set_num_threads(this_host().cores)
    torch.set_grad_enabled(False)
    x, *rest = tensors = list(map(torch.from_numpy, inputs))
    image = x.permute(0, 3, 1, 2) if x.ndim == 4 else None
    if name == "conv":
        weights = rest[0].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        padding, stride = [arguments[3] // 2] * 2, [arguments[4]] * 2
        window = padding, stride, [1, 1], 1
        packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, list(image.shape))
        fused = torch.ops.mkldnn._convolution_pointwise
        calls = [
            lambda: functional.conv2d(image, weights, rest[1], stride, padding).relu_(),
            lambda: fused(image, packed, rest[1], *window, "relu", [], ""),
        ]
        call = min(calls * 3, key=best_time)
        return lambda: call().permute(0, 2, 3, 1)
    return {
        "max_pool": lambda: functional.max_pool2d(image, 3, 2, 1).permute(0, 2, 3, 1),
        "average": lambda: x.mean((1, 2)),
        "classifier": lambda: functional.linear(*tensors),
        "linear": lambda: functional.linear(*tensors),
        "linear_gelu": lambda: functional.gelu(functional.linear(*tensors)),
        "attention": lambda: functional.scaled_dot_product_attention(*(t[None] for t in tensors)),
        "add_and_norm": lambda: functional.layer_norm(x + rest[0], x.shape[1:], *rest[1:], 1e-12),
    }[name]


def race(definition, logs, started):
    name, arguments = Task(definition.key, "").call
    case = make_case(definition.dag, seed=7, arithmetic=Arithmetic(winograd=4))
    makers = {
        who: partial(our_call, log, workload=name, args=arguments) for who, log in logs.items()
    }
    makers["PyTorch"] = partial(torch_layer, name, arguments)
    for who, make in makers.items():
        result = started[who].take(make, case.inputs)
        if relative_error(result, case) > 1e-4 or (who in logs and case.mismatch([result])):
            raise SystemExit(f"{who} is wrong on {definition.key}")
    times = dict.fromkeys(makers, inf)
    for _ in range(ROUNDS):
        times = {who: min(times[who], started[who].time()) for who in times}
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("network", nargs="?", default="resnet50")
    parser.add_argument("--time", default="5m")
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the logs")
    options = parser.parse_args()
    file, names = NETWORKS / f"{options.network}.py", [*RUNS, "PyTorch"]
    with contenders(names) as started, tempfile.TemporaryDirectory() as folder:
        Path(options.keep or folder).mkdir(parents=True, exist_ok=True)
        logs = {who: Path(options.keep or folder, f"{file.stem} {who}.json") for who in RUNS}
        for who, log in logs.items():
            log.unlink(missing_ok=True)
            summary = tune(file, "--time", options.time, "--log", log, *RUNS[who])
            trials = [task["trials"] for task in summary["tasks"]]
            print(
                f"{who}: {summary['seconds']:.0f} s, {min(trials)} to {max(trials)} trials a layer"
            )
        print(f"{'layer, us':34} weight", *(f"{name:>9}" for name in names))
        totals = dict.fromkeys(names, 0)
        for definition in definitions_of(file, []):
            times, title = race(definition, logs, started), Task(definition.key, "").title
            totals = {who: totals[who] + definition.weight * times[who] for who in names}
            print(f"{title:34} {definition.weight:6}", *(f"{times[x] * 1e6:9.0f}" for x in names))
    print(f"{'weighted total':41}", *(f"{totals[name] * 1e6:9.0f}" for name in names))


if __name__ == "__main__":
    main()
