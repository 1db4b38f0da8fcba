"""Plans that are written call by call, so that tests of the runtime depend on no importer."""

import json

import numpy as np

from tunecli import te
from tunecli.backends.choice import DeviceOptions, device_for
from tunecli.choices import Chooser
from tunecli.dag.serial import dag_to_json, digest
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Size, length_at
from tunecli.models.constants import Constants
from tunecli.models.plan import Layer, LayerCall, Plan, View
from tunecli.runtime.model.model import Model


def size(name, limit=4096):
    return Index.of(Size(name, limit))


class PlanWriter:
    def __init__(self):
        self.inputs, self.calls, self.views, self.layers = {}, [], {}, {}
        self.constants, self.reads = Constants(), 0

    def input(self, name, lengths, dtype="float32"):
        self.inputs[name] = Buffer.of(name, lengths, DType.named(dtype))
        return self.inputs[name]

    def constant(self, array):
        def read():
            self.reads += 1
            return array

        tensor = Buffer("constant", array.shape, DType.named(array.dtype.name))
        self.constants.add(tensor, read)
        return tensor

    def view(self, base, lengths, offset=0):
        tensor = Buffer.of("view", lengths, base.dtype)
        self.views[tensor] = View(base, offset)
        return tensor

    def call(self, function, *inputs, into=None):
        """`function` takes and gives te tensors."""
        given = [te.placeholder(x.lengths, x.dtype.value, f"t{n}") for n, x in enumerate(inputs)]
        dag = dag_of([*given, result := function(*given)])
        name = digest(dag_to_json(dag))
        layer = self.layers.setdefault(name, Layer(json.dumps([name]), "layer", dag))
        output = into or Buffer.of("result", dag.outputs[0].lengths, DType.named(str(result.dtype)))
        self.calls.append(LayerCall(layer, inputs, (output,), tuple(map(Index.of, dag.sizes))))
        return output

    def plan(self, outputs, name="net", requirements=()):
        lengths = (Index.of(x) for tensor in self.inputs.values() for x in tensor.lengths)
        sizes = dict.fromkeys(s for x in lengths for s in sorted(x.variables, key=str))
        return Plan(
            *(name, self.inputs, outputs, tuple(sizes), tuple(self.calls), self.constants),
            *(self.views, {}, requirements),
        )


def dense(x, w):
    k = te.reduce_axis((0, w.shape[1]), name="k")
    return te.compute(
        (x.shape[0], w.shape[0]),
        lambda i, j: te.sum(x[i, k] * w[j, k], axis=k),
        name="product",
        attrs={"layout_free_placeholders": [w]},
    )


def add(a, b):
    return te.compute(a.shape, lambda *at: a[at] + b[at], name="sum")


def relu(a):
    return te.compute(a.shape, lambda *at: te.max(a[at], 0), name="relu")


def residual_net(rows, width=32, depth=2, names=("x", "y")):
    """A writer, its outputs, and the same function in numpy."""
    rng, writer = np.random.default_rng(0), PlanWriter()
    weights = [rng.standard_normal((width, width), np.float32) / width**0.5 for _ in range(depth)]
    x = writer.input(names[0], (rows, width))
    for w in weights:
        x = writer.call(add, writer.call(relu, writer.call(dense, x, writer.constant(w))), x)

    def expected(x):
        for w in weights:
            x = np.maximum(x @ w.T, 0) + x
        return x

    return writer, {names[1]: x}, expected


def with_views(rows):
    """Slices an input, a constant and a temporary, none at an aligned offset, and has calls write
    the two halves of a temporary and of an output."""
    writer, table = PlanWriter(), np.arange(3 * 100, dtype="f")
    x, constant = writer.input("x", (rows, 3)), writer.constant(table[::-1])
    joined, y = (Buffer.of("joined", (2 * rows, 3), DType.FLOAT32) for _ in range(2))
    low, high = (writer.view(joined, (rows, 3), offset) for offset in (0, 3 * rows))
    writer.call(add, x, writer.view(constant, (rows, 3), 3), into=low)
    doubled = writer.call(add, x, x)
    writer.call(relu, writer.call(add, doubled, doubled), into=high)
    writer.call(add, low, high, into=writer.view(y, (rows, 3), 3 * rows))
    writer.call(relu, low, into=writer.view(y, (rows, 3)))
    z = writer.call(relu, writer.view(joined, (6 * rows,)))

    def expected(x):
        low, high = x + table[::-1][3:][: x.size].reshape(x.shape), np.maximum(4 * x, 0)
        y = np.concatenate([np.maximum(low, 0), low + high])
        return y, np.maximum(np.concatenate([low, high]), 0).ravel()

    return writer, {"y": y, "z": z}, expected


def assert_close(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    else:
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def device(target="llvm", threads=2):
    return device_for(target, DeviceOptions(threads=threads))


def schedules_of(plan, device, points=(8,)):
    """The sketch's own preferences, with all of a layer's sizes at each of the `points`."""

    def versions(dag):
        for point in points if dag.sizes else (0,):
            fixed = fixed_at(dag, {size.name: point for size in dag.sizes})
            yield fixed, device.space(fixed).derive(chooser := Chooser()).candidate(chooser.made)

    return {layer: list(versions(layer.dag)) for layer in plan.layers}


def model_of(plan, target="llvm", points=(8,)):
    on = device(target, 2 if target == "llvm" else None)
    return Model(on.model(plan, schedules_of(plan, on, points)))


def random_inputs(plan, **sizes):
    values, rng = {x: sizes[x.name] for x in plan.sizes}, np.random.default_rng(1)
    return {
        name: rng.standard_normal([length_at(x, values) for x in tensor.lengths], np.float32)
        for name, tensor in plan.inputs.items()
    }
