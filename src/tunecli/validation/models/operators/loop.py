"""The Loop operator. onnx's own needs a condition, and joins scanned outputs on a wrong axis."""

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun


class Loop(OpRun):
    def need_context(self) -> bool:
        return True

    def _run(
        self, limit: Any, condition: Any, *state: Any, body: Any, context: Any, attributes: Any
    ) -> tuple[Any, ...]:
        scanned: list[list[Any]] = []
        goes_on = np.array(True) if condition is None else condition
        while (condition is None or goes_on) and (limit is None or len(scanned) < limit):
            own = zip(body.input_names, (np.array(len(scanned), np.int64), goes_on, *state))
            goes_on, *results = body.run(None, context | dict(own), attributes)
            state, rest = tuple(results[: len(state)]), results[len(state) :]
            scanned.append(rest)
        return (*state, *map(np.stack, zip(*scanned)))
