"""A log as one web page, with no scripts and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from tunecli.cli.formatting import printable

# Every value that a template inserts is escaped, and its control characters are made visible.
TEMPLATES = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    finalize=lambda value: printable(str(value)),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
