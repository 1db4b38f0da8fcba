import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hand_made_plans import (
    PlanWriter,
    add,
    assert_close,
    dense,
    device,
    model_of,
    random_inputs,
    relu,
    schedules_of,
    size,
    with_views,
)
from tunecli import ops
from tunecli.codegen.compiled import KernelLaunch
from tunecli.exporters.names import ExportInfo
from tunecli.runtime.cuda.context import Emulation

pytestmark = pytest.mark.filterwarnings("ignore:there is no GPU")
TARGET = "cuda -arch=sm_80"


def convolutional_net():
    writer, rng = PlanWriter(), np.random.default_rng(0)
    x = writer.input("x", (1, 2, 6, 6))
    for _ in range(2):
        w = writer.constant(rng.standard_normal((2, 2, 3, 3), "f"))
        x = writer.call(relu, writer.call(lambda x, w: ops.conv2d(x, w, padding=1), x, w))
    w = writer.constant(rng.standard_normal((4, 72), "f"))
    return writer.plan({"y": writer.call(dense, writer.view(x, (1, 72)), w)})


def transformer_block():
    writer, rng = PlanWriter(), np.random.default_rng(0)
    x = writer.input("x", (size("n"), 8))
    q, k, v = (
        writer.call(dense, x, writer.constant(rng.standard_normal((8, 8), "f"))) for _ in range(3)
    )
    weights = writer.call(ops.softmax, writer.call(ops.dense, q, k))
    return writer.plan({"y": writer.call(add, x, writer.call(ops.matmul, weights, v))})


@pytest.mark.parametrize("make", [convolutional_net, transformer_block])
def test_the_emulator_agrees_with_the_cpu(make):
    plan = make()
    gpu, cpu = model_of(plan, TARGET), model_of(plan)
    for n in (3, 3, 0, 9):  # The second call at one size goes through a graph.
        inputs = random_inputs(plan, n=n)
        assert_close(gpu(**inputs), cpu(**inputs))
    for (_, a), (_, b) in zip(*(x.executable.trace(inputs) for x in (gpu, cpu)), strict=True):
        assert_close(tuple(a), tuple(b))


def test_views_that_are_not_aligned_are_copied():
    writer, outputs, expected = with_views(size("n", 90))
    model = model_of(plan := writer.plan(outputs), TARGET)
    inputs = [random_inputs(plan, n=n)["x"] for n in (7, 0, 4, 7)]
    assert_close(tuple(ThreadPoolExecutor(2).map(model, inputs)), tuple(map(expected, inputs)))
    places = [x for each in model.executable.program.calls for x in each.versions[0].places]
    assert not any(place.offset for place in places)
    assert len(model.executable.profile({"x": inputs[0]}, 0)) == len(plan.calls)


def run_export(files, x):
    """Does what the comment of the JSON says."""
    model, gpu = json.loads(files["net.json"]), Emulation()
    module, sizes = gpu.load(files["net.ptx"].decode()), {"n": len(x)}

    def value(formula, sizes=sizes):
        return eval(str(formula), dict(sizes))

    def uploaded(array):
        gpu.upload(address := gpu.allocate(array.nbytes), array)
        return address

    def address(place):
        return starts[place["in"]][place.get("number", 0)] + value(place["offset"])

    def copy(transfers):
        for each in transfers:
            gpu.copy(address(each["to"]), address(each["from"]), value(each["bytes"]))

    assert all(map(value, model["requirements"]))
    arrays = [x, *(np.zeros([*map(value, a["shape"])], a["dtype"]) for a in model["arrays"][1:])]
    offsets, ends = [], []
    for block in model["blocks"]:
        offsets.append(max((ends[n] for n in block["beneath"]), default=0))
        ends.append(offsets[-1] + value(block["bytes"]))
    arena = gpu.allocate(max(ends))
    starts = {"arrays": [*map(uploaded, arrays)], "blocks": [arena + at for at in offsets]}
    starts["weights"] = [uploaded(np.frombuffer(b"".join(files["net.weights"]), np.uint8))]
    for call in model["calls"]:
        (version,), given = call["versions"], tuple(map(value, call["sizes"]))
        layer = model["layers"][version["layer"]]
        copy(call["before"])
        for kernel in layer["kernels"]:
            grid = tuple(value(n, zip(layer["sizes"], given)) for n in kernel["grid"])
            launch = KernelLaunch(
                **kernel | {"grid": grid, "block": tuple(kernel["block"])}, sizes=given
            )
            gpu.launch(module, launch, [*map(address, version["buffers"])])
        copy(call["after"])
    for array, at in zip(arrays, starts["arrays"]):
        gpu.download(array, at)
    return tuple(arrays[1:])


def test_an_export_says_all_that_it_takes_to_run_it():
    writer, outputs, expected = with_views(size("n", 90))
    plan, on = writer.plan(outputs), device(TARGET, None)
    files = on.export_model(plan, schedules_of(plan, on), ExportInfo("net", "net", TARGET))
    x = random_inputs(plan, n=7)["x"]
    assert_close(run_export(files, x), expected(x))
