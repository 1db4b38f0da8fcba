"""The types of option values, and the options that several commands share."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from tunecli.cli.formatting import printable
from tunecli.errors import TunecliError, WorkloadError
from tunecli.spelling import parse_seconds

if TYPE_CHECKING:
    from tunecli.frontend.definitions import Arguments

DEFAULT_LOG = "records.json"

_WORDS = {"true": True, "false": False, "null": None}
_LONGEST_ARGS = 2000


class Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "time"

    def convert(self, value: Any, param: object, ctx: object) -> float:
        try:
            return parse_seconds(str(value))
        except ValueError as error:
            self.fail(str(error))


def parse_arguments(text: str) -> Arguments:
    """`512,k=64,float32,(3,3)`: Python literals, with a bare word standing for a string."""
    from tunecli.frontend.definitions import Arguments

    try:
        call = ast.parse(f"f({text})", mode="eval").body if len(text) <= _LONGEST_ARGS else None
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError
        named = {keyword.arg or "": _literal(keyword.value) for keyword in call.keywords}
        if "" in named or len(named) < len(call.keywords):
            raise ValueError
        return Arguments([_literal(node) for node in call.args], named)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise WorkloadError(
            f"cannot read --args {text[:80]!r}; give numbers, words and tuples, separated by "
            "commas and with the named ones last, as in 512,k=64"
        ) from None


def _parse_sizes(
    context: click.Context, option: object, texts: tuple[str, ...]
) -> dict[str, list[int]]:
    values: dict[str, list[int]] = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        numbers = [number.strip() for number in listed.split(",")]
        if not (name.strip() and all(re.fullmatch("[0-9]{1,12}", x) for x in numbers)):
            raise click.BadParameter(
                f"cannot read {text[:80]!r}; give a name and its values, as in n=1,16,128"
            )
        values.setdefault(name.strip(), []).extend(map(int, numbers))
    return values


sizes = click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="n=1,16,128",
    callback=_parse_sizes,
    help="Values of a te.var, or of a model's dimension; repeat for others.",
)


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_literal, node.elts))
    value = ast.literal_eval(node)
    if not isinstance(value, int | float | str | None):
        raise ValueError
    return value


def optional_arguments(text: str | None) -> Arguments | None:
    return None if text is None else parse_arguments(text)


def _parse_inputs(context: object, parameter: object, texts: tuple[str, ...]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for name, source in (each for text in texts for each in _named_inputs(text).items()):
        if name in inputs:
            raise click.BadParameter(f"{printable(name)} is given twice")
        inputs[name] = source
    return inputs


def _named_inputs(text: str) -> Mapping[str, Any]:
    if text.lower().endswith(".npz") and ("=" not in text or os.path.exists(text)):
        from tunecli.validation.inputs import archived_inputs

        try:
            return archived_inputs(os.path.expanduser(text))
        except WorkloadError as error:
            raise click.BadParameter(printable(str(error))) from None
    name, _, path = text.partition("=")
    if not name or not path:
        raise click.BadParameter(f"{text!r} is not of the form NAME=FILE.npy or FILE.npz")
    return {name: os.path.expanduser(path)}


def at_most_one(**flags: object) -> None:
    given = [f"--{name}" for name, value in flags.items() if value]
    if len(given) > 1:
        raise TunecliError(f"{' and '.join(given)} exclude each other; give one of them")


# A file's name: shells complete it, and the command itself says what is wrong with it.
PATH = click.Path(readable=False)

record = click.option(
    "--record", type=click.IntRange(1), metavar="N", help="One record, counted from 1."
)
everything = click.option("--all", "everything", is_flag=True, help="Every record.")
workload = click.option(
    "--workload",
    type=PATH,
    metavar="MODEL.onnx | FILE.py[:NAME]",
    help="A model; or the definitions, for a log that has none.",
)
args = click.option("--args", metavar="512,k=64", help="The workload's arguments.")
target = click.option("--target", metavar="T", help="Another target than the record's own.")
reference = click.option(
    "--reference", metavar="FILE.py:FUNC", help="A numpy function that the definition must match."
)
inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    callback=_parse_inputs,
    metavar="NAME=FILE.npy",
    help="Your own data for an input; repeat for others, or give a FILE.npz.",
)
require_device = click.option(
    "--require-device", is_flag=True, help="Fail if the target cannot run here; do not estimate."
)
rewrites = click.option(
    "--rewrites/--no-rewrites",
    default=True,
    help="Allow another algorithm than the definition's, such as Winograd. On by default.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "bfloat16"]),
    help="For a model: what the operands of products with weights are rounded to.",
)
cold_weights = click.option(
    "--cold-weights", is_flag=True, help="Time with the layout-free inputs outside the caches."
)
flush_l2 = click.option(
    "--flush-l2", is_flag=True, help="Empty the GPU's L2 cache before each timed call."
)
