"""The `tunecli` command."""

import click

from tunecli.cli.bring_up import bring_up
from tunecli.cli.export import export
from tunecli.cli.inspect import inspect
from tunecli.cli.other_flags import with_other_flags
from tunecli.cli.replay import replay
from tunecli.cli.tune import tune
from tunecli.cli.verify import verify


@click.group(
    commands=list(map(with_other_flags, [tune, inspect, replay, verify, export, bring_up])),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tunecli")
def main() -> None:
    """Finds fast loop schedules for tensor programs, and checks each against numpy.

    Start with: tunecli tune FILE.py --time 10s
    """
