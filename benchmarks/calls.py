"""What Python adds: to a call of a kernel, and to loading one.

    python benchmarks/calls.py [LOG]

With a log, it times `load` on that as well.
"""

import subprocess
import sys
import timeit

import numpy as np

import tunecli
from tunecli import ops, te

LOAD = """
import sys, time, llvmlite.binding, tunecli, tunecli.api.loading
start = time.perf_counter()
tunecli.load(sys.argv[1])
assert "lightgbm" not in sys.modules
print(time.perf_counter() - start)
"""


def trifle():
    X, W = te.placeholder((1, 4), name="X"), te.placeholder((4, 4), name="W")
    return [X, W, ops.dense(X, W)]


def main(log=None):
    kernel = tunecli.tune(trifle, trials=2).bind(W=np.ones((4, 4), "float32"))
    names = {"kernel": kernel, "x": np.ones((1, 4), "float32"), "y": np.empty((1, 4), "float32")}
    for call in ("kernel(x, out=y)", "kernel(x)"):
        seconds = min(timeit.repeat(call, number=10_000, repeat=100, globals=names)) / 10_000
        print(f"{call:17} {seconds * 1e6:.2f} us, with a kernel of 16 products")
    if log:
        times = [
            float(subprocess.check_output([sys.executable, "-c", LOAD, log])) for _ in range(5)
        ]
        print(f"load              {min(times):.3f} to {max(times):.3f} s after imports")


if __name__ == "__main__":
    main(*sys.argv[1:])
