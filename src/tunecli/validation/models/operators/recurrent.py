"""Recurrent layers. onnx's own ignore the lengths, the clip and most activations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tunecli.reference.values import Array
from tunecli.validation.models.operators.table import OperatorTable

table = OperatorTable()

# Each function, with the defaults of its alpha and its beta.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda a, x: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: np.where(x > a, x, 0), (1,)),
    "elu": (lambda a, x: np.where(x < 0, a * np.expm1(x), x), (1,)),
    "hardsigmoid": (lambda a, b, x: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "affine": (lambda a, b, x: a * x + b, (1, 0)),
    "scaledtanh": (lambda a, b, x: a * np.tanh(b * x), (1, 1)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _functions(names: Sequence[str], attributes: dict[str, Any]) -> Iterator[Callable[..., Any]]:
    given = [iter(attributes.get(key) or ()) for key in ("activation_alpha", "activation_beta")]
    for function, defaults in (_FUNCTIONS[name.lower()] for name in names):
        yield partial(function, *(next(values, x) for values, x in zip(given, defaults)))


def _step(
    kind: str,
    from_input: Array,
    states: Sequence[Array],
    weights: Sequence[Array],
    functions: Sequence[Callable[..., Any]],
    attributes: dict[str, Any],
) -> list[Array]:
    (r, bias, peepholes), h, limit = weights, states[0], attributes.get("clip", np.inf)
    gates = len(r) // h.shape[1]
    xs, hs = (np.split(each, gates, 1) for each in (from_input, h @ r.T + bias))

    def gate(function: int, value: Array) -> Any:
        return functions[function](np.clip(value, -limit, limit))

    if kind == "RNN":
        return [gate(0, xs[0] + hs[0])]
    if kind == "GRU":
        update, reset = (gate(0, xs[n] + hs[n]) for n in range(2))
        if attributes.get("linear_before_reset"):
            kept = reset * hs[2]
        else:
            kept = (reset * h) @ np.split(r, 3)[2].T + np.split(bias, 3)[2]
        return [(1 - update) * gate(1, xs[2] + kept) + update * h]
    c, seen = states[1], np.split(peepholes, 3)
    taken, kept = (gate(0, xs[n] + hs[n] + seen[n] * c) for n in (0, 2))
    c = (1 - taken if attributes.get("input_forget") else kept) * c + taken * gate(1, xs[3] + hs[3])
    return [gate(0, xs[1] + hs[1] + seen[1] * c) * functions[2](c), c]


def _layer(kind: str, *inputs: Any, **attributes: Any) -> tuple[Array, ...]:
    given: list[Any] = [*inputs, *[None] * (8 - len(inputs))]
    x, w, r, bias, lengths, *firsts, peepholes = given
    order = (1, 0, 2) if attributes.get("layout") else (0, 1, 2)
    x, (count, width, units) = x.transpose(order), r.shape
    bias = np.zeros((count, 2 * width), x.dtype) if bias is None else bias
    peepholes = np.zeros((count, 3 * units), x.dtype) if peepholes is None else peepholes
    y = np.zeros((len(x), count, x.shape[1], units), x.dtype)
    states = [
        np.zeros(y.shape[1:], x.dtype) if first is None else first.transpose(order).copy()
        for first in firsts[: 2 if kind == "LSTM" else 1]
    ]
    functions = _functions(attributes.get("activations") or _USUAL[kind] * count, attributes)
    for n in range(count):
        own, from_input = [next(functions) for _ in _USUAL[kind]], x @ w[n].T + bias[n, :width]
        weights = (r[n], bias[n, width:], peepholes[n])
        for t in range(len(x))[:: -1 if n or attributes.get("direction") == "reverse" else 1]:
            live = slice(None) if lengths is None else t < lengths
            last = [state[n, live] for state in states]
            for state, new in zip(
                states, _step(kind, from_input[t, live], last, weights, own, attributes)
            ):
                state[n, live] = new
            y[t, n, live] = states[0][n, live]
    return np.moveaxis(y, 2, 0) if order[0] else y, *(state.transpose(order) for state in states)


for _kind in _USUAL:
    table.add(_kind)(partial(_layer, _kind))
