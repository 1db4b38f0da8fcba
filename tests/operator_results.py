"""What an operator gives for some arrays, by the reference or by a compiled kernel."""

from support import CPU, run
from tunecli import te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.records.steps import steps_of
from tunecli.reference.evaluate import Effort, Evaluation
from tunecli.search.cpu.space import CpuSpace


def graph(operator, *arrays):
    inputs = [te.placeholder(a.shape, a.dtype.name, name) for a, name in zip(arrays, "ABCDEF")]
    return dag_of([*inputs, operator(*inputs)])


def evaluated(dag, arrays):
    (output,), (_, (result,)) = dag.outputs, Evaluation(dag, arrays, Effort(), 0).outputs()
    return result.value.astype(output.dtype.value).reshape(output.shape)


def defined(operator, *arrays):
    return evaluated(graph(operator, *arrays), arrays)


def compiled(operator, *arrays):
    dag = graph(operator, *arrays)
    schedule = CpuSpace(dag, CPU).derive(Chooser())
    return run(dag, steps_of(schedule.state), arrays, schedule.layout)[0]
