"""Tunes the suite on this machine's GPU, and sets each kernel beside PyTorch there.

    python benchmarks/gpu_suite.py [NAME ...] [--time 30]

Both are timed by the GPU's events around a CUDA graph of many calls, with a warm cache, in
alternating rounds. PyTorch's float32 is kept from TF32. Both results are checked.
"""

import argparse
import tempfile
from statistics import geometric_mean, median

import torch
from rivals import WORKLOADS, case_of, relative_error, torch_call

import tunecli

CALLS, ROUNDS = 32, 5


def graph_timer(call):
    """A function that gives the seconds of one call."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()

    def seconds():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / CALLS

    return seconds


def compare(name, budget, log):
    """Our seconds and PyTorch's, which are None where it has no such operator."""
    case = case_of(name)
    kernel = tunecli.tune(
        WORKLOADS[name], target="cuda", seconds=budget, log=log, require_device=True
    )
    result = kernel(*(torch.from_numpy(array).cuda() for array in case.inputs))
    if fault := case.mismatch([result.cpu().numpy()]):
        raise SystemExit(f"{name}: {fault}")
    call = torch_call(name, case.inputs, 1, "cuda")
    if call and relative_error(call().cpu().numpy(), case) > 1e-4:
        raise SystemExit(f"{name}: PyTorch computes something else")
    theirs = graph_timer(call) if call else lambda: 0
    rounds = [(tunecli.replay(log)[0].seconds, min(theirs(), theirs())) for _ in range(ROUNDS)]
    return [median(times) or None for times in zip(*rounds)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--time", type=float, default=30, help="seconds of tuning a workload")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a PyTorch that was built for CUDA")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name():24} tunecli, us  PyTorch, us  ratio")
    ratios = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = compare(name, options.time, f"{folder}/records.json")
        ratios += [theirs / ours] if theirs else []
        rival = f"{theirs * 1e6:12.1f} {theirs / ours:6.2f}" if theirs else ""
        print(f"{name:24} {ours * 1e6:11.1f} {rival}", flush=True)
    print(f"geometric mean {geometric_mean(ratios or [1]):.2f}")


if __name__ == "__main__":
    main()
