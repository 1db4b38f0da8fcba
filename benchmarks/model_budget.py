"""Whether sharing a budget by expected gain beats sharing it evenly, on whole models.

    python benchmarks/model_budget.py MODEL.onnx... [--time 60] [--seeds 1]

Each model is tuned both ways. The two results and the untuned model are then timed in turns.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import tunecli
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.report import ModelObserver
from tunecli.tuning.model.run import tune_model
from tunecli.tuning.options import TuneOptions

WAYS = ("untuned", "evenly", "by gain")


def tuned(path: Path, seconds: float, seed: int, evenly: bool, log: Path) -> tunecli.Model:
    """A log that exists is taken as it is, so that a comparison can be made in parts."""
    if not log.exists():
        options = TuneOptions(seconds=seconds, seed=seed, evenly=evenly, log=log)
        tune_model(path, options, ModelObserver(), Stopwatch())
    return tunecli.compile(path, log=log)


def in_turns(
    models: list[tunecli.Model], inputs: dict[str, np.ndarray], seconds: float
) -> np.ndarray:
    """A row of times for each turn. A first run brings a model's weights back into the caches."""
    rows, end = [], time.monotonic() + seconds
    rng = np.random.default_rng(0)
    while time.monotonic() < end:
        rows.append([0.0] * len(models))
        for n in rng.permutation(len(models)):
            models[n](**inputs)
            start = time.perf_counter()
            models[n](**inputs)
            rows[-1][n] = time.perf_counter() - start
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path, help="each with its inputs in NAME.npz")
    parser.add_argument("--time", type=float, default=60, help="seconds for each tuning run")
    parser.add_argument("--timing", type=float, default=15, help="seconds for each comparison")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--logs", type=Path, help="a folder to keep the logs in")
    args = parser.parse_args()
    gains = []
    print(f"{'ms':24}" + "".join(f"{way:>10}" for way in WAYS) + "  evenly / by gain")
    with tempfile.TemporaryDirectory() as scratch:
        for path in args.models:
            inputs = dict(np.load(path.with_suffix(".npz")))
            # This also leaves the first choices in the cache, so both ways start alike.
            untuned = tunecli.compile(path, inputs=inputs)
            for seed in range(args.seeds):
                models = [untuned]
                for way in WAYS[1:]:
                    log = (args.logs or Path(scratch)) / f"{path.stem} {seed} {way}.json"
                    models.append(tuned(path, args.time, seed, way == "evenly", log))
                times = in_turns(models, inputs, args.timing)
                usual = np.median(times[:, 0]) * np.median(times / times[:, :1], axis=0)
                gains.append(float(np.median(times[:, 1] / times[:, 2])))
                cells = "".join(f"{1e3 * each:10.2f}" for each in usual)
                print(f"{f'{path.stem}, seed {seed}':24}{cells}{gains[-1]:18.3f}", flush=True)
    print(f"geometric mean of evenly / by gain: {geometric_mean(gains):.3f}")


if __name__ == "__main__":
    main()
