"""What one binary gives at the sizes of some arrays, on the CPU or in the emulator."""

import numpy as np

from support import CPU, module, run_ptx
from tunecli import te
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.ir.index import length_at
from tunecli.reference.case import Case
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.target.gpu import Gpu, typical_gpu

GPU = typical_gpu(80)


def graph(operator, *inputs):
    """Each input is a shape and a type."""
    tensors = [te.placeholder(*each, name=name) for each, name in zip(inputs, "XIU")]
    results = operator(*tensors)
    return dag_of([*tensors, *(results if isinstance(results, tuple | list) else [results])])


def kernel(dag, target=CPU):
    """A function of the arrays and the sizes. It also holds the results against the reference."""
    binary = module(dag, [], target=target).compiled()

    def call(*arrays, **sizes):
        values = {size: sizes[size.name] for size in dag.sizes}
        shapes = [[length_at(n, values) for n in t.lengths] for t in dag.outputs]
        outputs = [np.full(shape, 77, t.dtype.value) for shape, t in zip(shapes, dag.outputs)]
        own = binary.at(list(values.values()))
        if isinstance(target, Gpu):
            run_ptx(own, arrays, outputs)
        else:
            CpuExecutable(own, target, len(arrays)).run([*arrays, *outputs])
        if all(array.size for array in (*arrays, *outputs)):
            assert Case.on(fixed_at(dag, sizes), arrays).mismatch(outputs) is None
        return outputs

    return call
