"""`python -m tunecli`."""

from tunecli.cli.main import main

main(prog_name="tunecli")
