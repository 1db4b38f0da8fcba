"""Times the benchmark's PyTorch modules under `torch.compile`, with tunecli and with Inductor.

    python benchmarks/torch_backend.py [NAME ...] [--seconds 60] [--rounds 15] [--warm]

Inductor runs as it comes, and with frozen weights and its C++ wrapper. Each engine has a process of
its own and an empty cache; with `--warm`, the cache of an earlier process. The first call is timed
alone, and later ones in turns. A ratio is that of the Inductor which does better in that respect.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

import numpy as np
from contenders import contenders

RIVALS = {"Inductor": {}, "frozen": {"freezing": True, "cpp_wrapper": True}}


def compiled(name, backend, options, folder, inputs):
    """It leaves the seconds of its first call in the folder."""
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TUNECLI_CACHE": str(folder)}
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int("freezing" in options))
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    import torch
    from make_models import module_of

    torch.set_grad_enabled(False)
    module, tensors = module_of(name)
    start = perf_counter()
    module = torch.compile(module, backend=backend, options=options) if backend else module
    module(*tensors.values())
    Path(folder, "first").write_text(str(perf_counter() - start))
    return partial(module, *tensors.values())


def race(name, our_options, rounds, warm):
    """For each engine, its times by round and that of its first call; and our error."""
    engines = {"tunecli": ("tunecli", our_options), "eager": (None, {})}
    engines |= {rival: ("inductor", options) for rival, options in RIVALS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {engine: Path(tempfile.mkdtemp(dir=scratch)) for engine in engines}
        makers = {x: partial(compiled, name, *engines[x], folders[x]) for x in engines}
        for timed_rounds in [0, rounds] if warm else [rounds]:
            with contenders(makers) as running:
                results = {x: running[x].take(make, []) for x, make in makers.items()}
                turns = [{x: running[x].time() for x in engines} for _ in range(timed_rounds)]
        first = {x: float((folder / "first").read_text()) for x, folder in folders.items()}
    error = np.abs(results["tunecli"] - results["eager"]).max() / np.abs(results["eager"]).max()
    return {x: [turn[x] for turn in turns] for x in engines}, first, error


def main():
    from make_models import MODELS

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--seconds", type=float, help="to tune for; by default none")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--warm", action="store_true")
    options = parser.parse_intermixed_args()
    speeds, starts = [], []
    for name in options.names:
        times, first, error = race(name, {"seconds": options.seconds}, options.rounds, options.warm)
        rival = min((times[x] for x in RIVALS), key=median)
        speeds.append(median(a / b for a, b in zip(rival, times["tunecli"])))
        starts.append(first["tunecli"] / min(first[x] for x in RIVALS))
        row = "; ".join(f"{x} {median(times[x]) * 1e3:.2f} ms, {first[x]:.1f} s" for x in times)
        ratios = f"speed {speeds[-1]:.2f}, first call {starts[-1]:.2f}"
        print(f"{name}: {row}; {ratios}; error {error:.0e}", flush=True)
    speed, start = geometric_mean(speeds), geometric_mean(starts)
    print(f"geometric means: speed {speed:.2f}, first call {start:.2f}")


if __name__ == "__main__":
    main()
