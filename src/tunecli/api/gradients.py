"""`backward`: the backward pass of a workload, and that of a compiled kernel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from tunecli.api.loading import KernelSource, kernel_of
from tunecli.backends.choice import device_for_task
from tunecli.dag.serial import dag_from_json
from tunecli.errors import GradientError
from tunecli.frontend.backward import backward_definition, backward_workload
from tunecli.frontend.definitions import one_workload
from tunecli.frontend.workload import Definition, Function, Workload
from tunecli.models.onnx.file import is_model
from tunecli.runtime.kernel import Kernel
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.on_demand import is_logged, kernel_records
from tunecli.tuning.options import TuneOptions

# The backward kernels of each kernel, by the positions of the inputs that they are for.
_MADE: WeakKeyDictionary[Kernel, dict[tuple[int, ...], Kernel]] = WeakKeyDictionary()


def backward(workload: Function | str | Path, wrt: str | Sequence[str] | None = None) -> Workload:
    """The backward pass of a workload function or of `"FILE.py:NAME"`, as a workload with the same
    arguments, named `NAME_backward`.

    It takes the workload's inputs, and then the gradient of each float output. It gives the
    gradient of each float input, or of those that `wrt` names.
    """
    if is_model(workload):
        raise GradientError("a model has no backward pass; only a workload function has one")
    return backward_workload(one_workload(workload), [wrt] if isinstance(wrt, str) else wrt)


def backward_kernel(kernel: Kernel, wanted: Sequence[int]) -> Kernel:
    """Takes the kernel's open inputs and then the gradient of each float output, and gives the
    gradients of the inputs at the positions `wanted` in `kernel.inputs`. A `SizedKernel` has no
    one list of inputs, so each of its kernels has a backward pass of its own.

    The schedule comes from the kernel's log, or else is the first choice. The log is not changed.
    """
    made, key = _MADE.setdefault(kernel, {}), tuple(wanted)
    if key not in made:
        if not isinstance(kernel.source, KernelSource):
            raise GradientError(f"{kernel.name} came from no record, so it has no definition")
        names = [kernel.inputs[n].name for n in wanted]
        made[key] = _compiled(kernel.source, names).bind(**kernel.bound_inputs())
    return made[key]


def _compiled(source: KernelSource, names: Sequence[str]) -> Kernel:
    task = source.records[0].task
    # A template's knobs may change its graph, and its backward pass is that of the default knobs.
    dag = dag_from_json(task.definition) if task.definition else source.dags[0]
    definition = backward_definition(Definition(task.key, dag.general), names)
    device = device_for_task(task, source.target, threads=source.threads)
    threads = device.machine.threads if device.machine and task.kind == "llvm" else None
    options = TuneOptions([str(device.target)], log=source.log, threads=threads)
    if definition.dag.sizes and not is_logged(definition, options):
        largest = source.dags[-1].fixed_sizes
        options = replace(options, sizes={x.name: largest[x.name] for x in definition.dag.sizes})
    records, dags = kernel_records(definition, options, Stopwatch())
    return kernel_of(records, dags, source.target, source.threads, source.log)
