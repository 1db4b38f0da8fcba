"""Lets a public function take its options as the command line spells them too."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tunecli.errors import ArgumentError
from tunecli.spelling import KEYWORDS, parse_seconds
from tunecli.target.target import suggestion

P = ParamSpec("P")
R = TypeVar("R")

_DURATIONS = ("seconds", "build_timeout", "run_timeout")


def command_spelling(**others: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`others` has further names for the function's own parameters."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        own = list(inspect.signature(function).parameters)
        owner, known = f"tunecli.{function.__name__}", _known_names(own, others)

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> R:
            keywords = _keywords(owner, given, known, own[: len(arguments)])
            return function(*arguments, **keywords)

        return call

    return decorate


def declared_keywords(owner: str, given: Mapping[str, Any], own: Sequence[str]) -> dict[str, Any]:
    """Options that come in a mapping, by the names and in the forms of their `own` keywords."""
    return _keywords(owner, given, _known_names(own, {}), ())


def _known_names(own: Sequence[str], others: Mapping[str, str]) -> dict[str, str]:
    names = {name: name for name in own} | KEYWORDS | {"no_rewrites": "rewrites", **others}
    return {name: keyword for name, keyword in names.items() if keyword in own}


def _keywords(
    owner: str, given: Mapping[str, Any], known: Mapping[str, str], by_position: Sequence[str]
) -> dict[str, Any]:
    keywords, spelt = {}, {name: name for name in by_position}
    for name, value in given.items():
        if (keyword := known.get(name)) is None:
            others = (
                suggestion(name, known) or f"; it has {', '.join(dict.fromkeys(known.values()))}"
            )
            raise ArgumentError(f"{owner} has no option {name!r}{others}")
        if keyword in spelt:
            raise ArgumentError(f"{spelt[keyword]} and {name} are the same option; give it once")
        spelt[keyword], keywords[keyword] = name, _value(name, keyword, value)
    return keywords


def _value(name: str, keyword: str, value: Any) -> Any:
    """In the form that the function declares."""
    if name == f"no_{keyword}":
        return not value
    if keyword in _DURATIONS and isinstance(value, str):
        try:
            return parse_seconds(value)
        except ValueError as error:
            raise ArgumentError(f"{name}: {error}") from None
    if keyword == "reference" and isinstance(value, str):
        from tunecli.frontend.loader import load_function

        return load_function(value)
    return value
