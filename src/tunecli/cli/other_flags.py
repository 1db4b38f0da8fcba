"""Lets a command take its options as Python spells them too."""

from typing import Any

import click
from click.core import ParameterSource

from tunecli.spelling import KEYWORDS

# By a declared flag, or by the name of an argument.
_OTHER_FLAGS = {f"--{name}": f"--{keyword}" for name, keyword in KEYWORDS.items()}
_OTHER_FLAGS |= dict.fromkeys(("log", "logs", "source"), "--log")


def with_other_flags(command: click.Command) -> click.Command:
    """The help lists only the declared ones."""
    pairs = [(own, _other(own)) for own in command.params if own.opts[0] in _OTHER_FLAGS]
    command.params += [other for _, other in pairs]
    callback = command.callback
    assert callback

    def merged(**values: Any) -> Any:
        for own, other in pairs:
            value = values.pop(str(other.name))
            if _is_given(other, value):
                if _is_given(own, values[str(own.name)]):
                    first = own.opts[0] if isinstance(own, click.Option) else "the argument"
                    raise click.UsageError(f"{first} and {other.opts[0]} are the same; give one")
                values[str(own.name)] = value
        return callback(**values)

    command.callback = merged
    return command


def _other(own: click.Parameter) -> click.Option:
    return click.Option(
        [_OTHER_FLAGS[own.opts[0]], f"other_{own.name}"],
        type=own.type,
        multiple=own.multiple or own.nargs == -1,
        callback=own.callback,
        hidden=True,
    )


def _is_given(parameter: click.Parameter, value: object) -> bool:
    source = click.get_current_context().get_parameter_source(str(parameter.name))
    return source is ParameterSource.COMMANDLINE and value != ()
