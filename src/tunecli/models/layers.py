"""Makes a group of operations into a layer, in a form that does not depend on the model."""

import json
from collections.abc import Sequence

from tunecli.dag.graph import Copy, Dag
from tunecli.dag.operation import Placeholder
from tunecli.dag.serial import dag_to_json, digest
from tunecli.ir.buffer import Buffer
from tunecli.models.graph import Computed, Graph
from tunecli.models.plan import Call, Layer


def call_of(graph: Graph, group: Sequence[Computed], known: dict[str, Layer]) -> Call:
    """`known` has the layers so far, by their digests."""
    made = [tensor for op in group for tensor in op.outputs]
    inputs = tuple(dict.fromkeys(t for op in group for t in op.inputs if t not in made))
    outputs, inner = (
        group[-1].outputs,
        [t for op in group for x in getattr(op, "body", ()) for t in getattr(x, "outputs", ())],
    )
    copies = {
        t: Buffer.of(f"t{n}", t.lengths, t.dtype)
        for n, t in enumerate(dict.fromkeys([*inputs, *made, *inner]))
    }
    whole = Dag((*map(Placeholder, inputs), *group), inputs, outputs)
    dag = Copy(copies, lambda length, _: length, {}, graph.constants).dag(whole)
    name = digest(dag_to_json(dag))
    layer = known.setdefault(name, Layer(json.dumps([f"layer_{name[:6]}"]), "layer", dag))
    nodes = tuple(sorted({graph.sources[t].node for t in made if t in graph.sources}))
    from tunecli.ir.index import Index

    return Call(layer, inputs, outputs, tuple(map(Index.of, dag.sizes)), nodes)
