"""Tunes whole models, and times them in turns with ONNX Runtime and OpenVINO.

    python benchmarks/models.py FOLDER [NAME ...] [--time 60s] [--keep LOGS] [--rounds 15]

FOLDER has NAME.onnx and NAME.npz, one set of inputs by name. With `--time 0` nothing is tuned.
Each engine runs in a process of its own, on all cores and in float32. A time is the median of the
rounds, and a ratio is the median over the rounds of the better rival's time over ours.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from contenders import contenders, tune

import tunecli
from tunecli.target.host import this_host

RIVALS = ("ONNX Runtime", "OpenVINO")


def ours(path, names, log, inputs):
    named = dict(zip(names, inputs))
    return partial(tunecli.compile(path, log=log, inputs=named), **named)


def onnx_runtime(path, names, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = this_host().cores, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, dict(zip(names, inputs)))[0]


def open_vino(path, names, inputs):
    """It is given the shapes, and is kept from choosing bfloat16."""
    import openvino

    core, named = openvino.Core(), dict(zip(names, inputs))
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in named.items()})
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    options["INFERENCE_NUM_THREADS"] = this_host().cores
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(named, share_inputs=True, share_outputs=True)[0]


def race(path, log, rounds):
    """The times of each engine by round, and our error as a share of the largest output."""
    data = dict(np.load(path.with_suffix(".npz")))
    makers = {"no tuning": partial(ours, path, list(data), None)}
    makers |= {"tuned": partial(ours, path, list(data), log)} if log else {}
    makers |= zip(RIVALS, (partial(x, path, list(data)) for x in (onnx_runtime, open_vino)))
    with contenders(makers) as engines:
        results = {name: engines[name].take(x, list(data.values())) for name, x in makers.items()}
        able = [name for name in makers if results[name] is not None]
        turns = [{name: engines[name].time() for name in able} for _ in range(rounds)]
    expected = results[RIVALS[0]]
    error = max(np.abs(results[x] - expected).max() for x in able if x not in RIVALS)
    return {name: [turn[name] for turn in turns] for name in able}, error / np.abs(expected).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--time", default="60s")
    parser.add_argument("--keep", type=Path, help="a folder for the logs; those in it are reused")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_intermixed_args()
    names = options.names or sorted(path.stem for path in options.folder.glob("*.onnx"))
    ratios = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            path, log = options.folder / f"{name}.onnx", None
            if options.time != "0":
                log = (options.keep or Path(scratch)) / f"{name}.json"
                if not log.exists():
                    data = path.with_suffix(".npz")
                    tune(path, "--input", data, "--time", options.time, "--log", log)
            times, error = race(path, log, options.rounds)
            rival = min((times[x] for x in RIVALS if x in times), key=median)
            row = [f"{engine} {median(each) * 1e3:.2f} ms" for engine, each in times.items()]
            for engine in (x for x in times if x not in RIVALS):
                ratio = median(a / b for a, b in zip(rival, times[engine]))
                ratios.setdefault(engine, []).append(ratio)
                row.append(f"ratio, {engine} {ratio:.2f}")
            print(f"{name}: {'; '.join(row)}; error {error:.0e}", flush=True)
    for engine, each in ratios.items():
        print(f"{engine}: geometric mean {geometric_mean(each):.2f}, least {min(each):.2f}")


if __name__ == "__main__":
    main()
