"""Recurrent layers. Each direction is one product for all steps, and then a recurrence."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tunecli.dag.functions import const, if_then_else, tanh
from tunecli.dag.recurrences import scan
from tunecli.dag.reduction import MAX, MIN, SUM, reduce_axis
from tunecli.dag.tensor import Tensor, placeholder
from tunecli.dag.value import Value
from tunecli.models.onnx.context import NodeContext, Results, value_of
from tunecli.models.onnx.operators.activations import ACTIVATIONS
from tunecli.models.onnx.operators.products import multiplied
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require

_Activation = Callable[[Value], Value]
# It gives an element from its step, its place in the batch and its unit.
_Element = Callable[[Value, Value, Value], Value]

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: ACTIVATIONS[name] for name in ("Relu", "Sigmoid", "Softsign", "Softplus")},
    "Tanh": tanh,
    "LeakyRelu": partial(ACTIVATIONS["LeakyRelu"], alpha=0.01),
    "ThresholdedRelu": partial(ACTIVATIONS["ThresholdedRelu"], alpha=1.0),
    "Elu": partial(ACTIVATIONS["Elu"], alpha=1.0),
    "HardSigmoid": partial(ACTIVATIONS["HardSigmoid"], alpha=0.2, beta=0.5),
    "Affine": partial(lambda x, alpha, beta: x * alpha + beta, alpha=1.0, beta=0.0),
    "ScaledTanh": partial(lambda x, alpha, beta: tanh(x * beta) * alpha, alpha=1.0, beta=1.0),
}
_X, _W, _R, _BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 0, 1, 2, 3, 4, 5, 7


class _Direction:
    """One direction of a layer. The rows of a state are in the order in which they are computed,
    after one for its first value. A single step needs no recurrence, and no such row."""

    def __init__(self, node: NodeContext, number: int, count: int, gates: int) -> None:
        self.node, self._number, self._count = node, number, count
        self._is_reversed = number == 1 or node.attribute("direction") == "reverse"
        self._order: slice = slice(None, None, -1 if node.attribute("layout") else 1)
        x, r = node.input(_X), node.input(_R)
        require(x.ndim == r.ndim == 3 and not r.varies, "X and R must have three dimensions")
        self.steps, self.batch = x.lengths[:2][self._order]
        self.units, self._dtype = int(r.shape[2]), x.dtype.arithmetic
        self._width, self._lag = gates * self.units, int(self.steps != 1)
        hidden_size = node.attribute("hidden_size", self.units)
        require(hidden_size == self.units, f"hidden_size is {hidden_size}, but R has {self.units}")
        self._projected = self._projection(x)

    def _projection(self, x: Tensor) -> Tensor:
        node, depth = self.node, x.lengths[2]
        w, bias = self.parameter(_W, self._width, depth), self.parameter(_BIAS, 2 * self._width)
        weights = node.compute([depth, self._width], lambda k, j: w(j, k), "weights")
        y = multiplied(node, x, weights)
        return node.compute(y.lengths, lambda *at: y(*at) + bias(at[2]), "projected")

    def parameter(self, position: int, *lengths: Any) -> Callable[..., Value]:
        """This direction's part of an input, which is zero if absent."""
        if not self.node.has(position):
            return lambda *_: const(0, self._dtype)
        whole = self.node.conformed(self.node.input(position), [self._count, *lengths])
        return lambda *at: whole(self._number, *at).astype(self._dtype)

    def stage(self, element: Callable[..., Any], gates: int = 1) -> Tensor:
        return self.node.compute([self.steps + self._lag, self.batch, gates * self.units], element)

    def from_input(self, gate: int, t: Value, b: Value, j: Value) -> Value:
        at = [self._time(t), b][self._order]
        return self._projected(*at, gate * self.units + j)

    def from_state(self, state: _Element, first: int, gates: int) -> Callable[..., Value]:
        """For some gates, the state times their part of R, plus their part of its bias."""
        r = self.parameter(_R, self._width, self.units)
        bias, start = self.parameter(_BIAS, 2 * self._width), first * self.units
        shape = [self.units, gates * self.units]
        weights = self.node.compute(shape, lambda k, j: r(start + j, k), "weights")
        k = reduce_axis((0, self.units), "k")
        sums = self.stage(lambda t, b, j: SUM(state(t, b, k) * weights(k, j), axis=k), gates)

        def element(gate: int, t: Value, b: Value, j: Value) -> Value:
            column = gate * self.units + j
            return sums(t, b, column - start) + bias(self._width + column)

        return element

    def run(self, cell: Callable[..., Sequence[_Element]], count: int) -> list[Tensor]:
        """`cell` gives the new values of the `count` states from their last ones."""
        firsts = [self._first_state(_FIRST_STATE + n) for n in range(count)]
        shape = [self.steps + 1, self.batch, self.units]
        states = [placeholder(shape, self._dtype) for _ in firsts] if self._lag else firsts
        last = [partial(self._before, state) for state in states]
        updates = [self._update(new, old) for new, old in zip(cell(*last), last)]
        if not self._lag:
            return updates
        results = scan(firsts, updates, states, name=self.node.type.lower())
        return list(results) if count > 1 else [results]

    def output(self, state: Tensor, time: Value, b: Value, j: Value) -> Value:
        step = value_of(self.steps - 1) - time if self._is_reversed else time
        return self._within_length(time, b, state(step + self._lag, b, j), 0.0)

    def final(self, state: Tensor, b: Value, j: Value) -> Value:
        return state(value_of(self.steps + self._lag - 1), b, j)

    def _first_state(self, position: int) -> Tensor:
        shape = [1, self.batch, self.units]
        if not self.node.has(position):
            return self.node.compute(shape, lambda *_: const(0, self._dtype))
        lengths = [*[self._count, self.batch][self._order], self.units]
        given = self.node.conformed(self.node.input(position), lengths)
        return self.node.compute(
            shape, lambda _, b, j: given(*[self._number, b][self._order], j).astype(self._dtype)
        )

    def _before(self, state: Tensor, t: Value, b: Value, j: Value) -> Value:
        return state(t - self._lag, b, j)

    def _time(self, t: Value) -> Value:
        """The clamp only keeps the row of the first value, which is never computed, in bounds."""
        step: Value = MAX(t - self._lag, 0)
        return value_of(self.steps - 1) - step if self._is_reversed else step

    def _update(self, new: _Element, old: _Element) -> Tensor:
        return self.stage(
            lambda t, b, j: self._within_length(self._time(t), b, new(t, b, j), old(t, b, j))
        )

    def _within_length(self, time: Value, b: Value, inside: Value, beyond: object) -> Value:
        if not self.node.has(_LENGTHS):
            return inside
        lengths = self.node.conformed(self.node.input(_LENGTHS), [self.batch])
        return if_then_else(time < lengths(b), inside, beyond)


def _clipped(node: NodeContext, x: Value) -> Value:
    limit = node.attribute("clip")
    clipped: Value = x if limit is None else MAX(MIN(x, limit), -limit)
    return clipped


def _activations(node: NodeContext, names: Sequence[str]) -> Iterator[_Activation]:
    """Each function that has an alpha or a beta takes the next of the node's."""
    given = {key: iter(node.attribute(f"activation_{key}", [])) for key in ("alpha", "beta")}
    functions = {name.lower(): function for name, function in _FUNCTIONS.items()}
    for name in names:
        require(name.lower() in functions, f"the activation {name!r} is unknown")
        function = functions[name.lower()]
        defaults = getattr(function, "keywords", {})
        yield partial(function, **{key: next(given[key], x) for key, x in defaults.items()})


def _simple_cell(
    layer: _Direction, functions: Sequence[_Activation], h: _Element
) -> list[_Element]:
    (f,), mixed = functions, layer.from_state(h, 0, 1)
    return [lambda *at: f(_clipped(layer.node, layer.from_input(0, *at) + mixed(0, *at)))]


def _gru_cell(layer: _Direction, functions: Sequence[_Activation], h: _Element) -> list[_Element]:
    """The gates are update, reset and hidden."""
    (f, g), node = functions, layer.node
    resets_last = bool(node.attribute("linear_before_reset"))
    mixed = layer.from_state(h, 0, 3 if resets_last else 2)

    def gate(number: int, *at: Value) -> Value:
        return f(_clipped(node, layer.from_input(number, *at) + mixed(number, *at)))

    if not resets_last:
        of_reset = layer.from_state(layer.stage(lambda *at: gate(1, *at) * h(*at)), 2, 1)

    def new(*at: Value) -> Value:
        kept = gate(1, *at) * mixed(2, *at) if resets_last else of_reset(2, *at)
        candidate, update = g(_clipped(node, layer.from_input(2, *at) + kept)), gate(0, *at)
        return (1.0 - update) * candidate + update * h(*at)

    return [new]


def _lstm_cell(
    layer: _Direction, functions: Sequence[_Activation], h: _Element, c: _Element
) -> list[_Element]:
    """The gates are input, output, forget and cell."""
    (f, g, squash), node = functions, layer.node
    mixed, peepholes = layer.from_state(h, 0, 4), layer.parameter(_PEEPHOLES, 3 * layer.units)

    def total(gate: int, seen: _Element | None, *at: Value) -> Value:
        value = layer.from_input(gate, *at) + mixed(gate, *at)
        if seen and node.has(_PEEPHOLES):
            value += peepholes(gate * layer.units + at[2]) * seen(*at)
        return _clipped(node, value)

    def new_cell(*at: Value) -> Value:
        taken = f(total(0, c, *at))
        kept = 1.0 - taken if node.attribute("input_forget") else f(total(2, c, *at))
        return kept * c(*at) + taken * g(total(3, None, *at))

    cell = layer.stage(new_cell)
    return [lambda *at: f(total(1, cell, *at)) * squash(cell(*at)), cell]


# For each operator its cell, its numbers of gates and of states, and its usual activations.
_LAYERS: dict[str, tuple[Callable[..., list[_Element]], int, int, list[str]]] = {
    "RNN": (_simple_cell, 1, 1, ["Tanh"]),
    "GRU": (_gru_cell, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm_cell, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


@operator(*_LAYERS)
def recurrent_layer(node: NodeContext) -> Results:
    cell, gates, state_count, usual = _LAYERS[node.type]
    is_double = node.choice("direction", ("forward", "reverse", "bidirectional")) == "bidirectional"
    count, each = 2 if is_double else 1, len(usual)
    functions = list(_activations(node, node.attribute("activations") or usual * count))
    require(len(functions) >= each * count, f"it needs {each * count} activations")
    layers = [_Direction(node, n, count, gates) for n in range(count)]
    states = [
        layer.run(partial(cell, layer, functions[n * each : (n + 1) * each]), state_count)
        for n, layer in enumerate(layers)
    ]

    def joined(state: int, read: Callable[..., Value], *steps: Any) -> Tensor:
        """The directions side by side. With `layout`, the batch comes first."""
        batch, units = layers[0].batch, layers[0].units
        is_batch_first = bool(node.attribute("layout"))

        def element(*at: Value) -> Value:
            *time, direction, b = (*at[1:-1], at[0]) if is_batch_first else at[:-1]
            parts = [read(x, own[state], *time, b, at[-1]) for x, own in zip(layers, states)]
            value = if_then_else(direction < 1, *parts) if is_double else parts[0]
            return value.astype(node.input().dtype, rounds=False)

        outer = [batch, *steps, count] if is_batch_first else [*steps, count, batch]
        return node.compute([*outer, units], element)

    finals = (joined(n, _Direction.final) for n in range(state_count))
    return joined(0, _Direction.output, layers[0].steps), *finals
