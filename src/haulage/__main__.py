"""Runs the command as `python -m haulage`."""

from haulage.cli import main

main()
