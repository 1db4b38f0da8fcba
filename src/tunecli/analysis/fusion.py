"""Which stages of a definition have no loops of their own."""

from tunecli.schedule.state import Stage, State


def inlined_into(state: State, reader: Stage) -> list[str]:
    """The names of the stages that are computed within the reader's own expression, in order."""
    needed, names = set(reader.op.inputs), []
    for stage in reversed(state.stages):
        if stage.inlined and not needed.isdisjoint(stage.op.outputs):
            needed.update(stage.op.inputs)
            names.append(stage.name)
    return names[::-1]
