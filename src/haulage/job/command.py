"""Declares a subcommand of `haul`.

It is here, below the command line, so that a vendor's front can have its own.
"""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import haulage
from haulage.progress import Progress
from haulage.results import Result


class Command(NamedTuple):
    """A subcommand: its help, the groups of options that give its flags, and the function that runs it."""

    name: str
    help: str
    example: str  # follows "haul "
    run: Callable[[dict[str, Any], Progress], Result]
    positional: Sequence[str] = ()  # names of options in `groups`
    groups: Sequence[tuple[str, type]] = ()  # a heading and a group of options, whose flags it takes
    add_arguments: Callable[[argparse.ArgumentParser], None] | None = None  # for anything else
    rewrite: Callable[[Sequence[str]], Sequence[str]] | None = None  # of its arguments, before parsing


def calling(function: str) -> Callable[[dict[str, Any], Progress], Result]:
    """Make a command's `run`, which hands its options to the public function of that name."""
    return lambda values, progress: getattr(haulage, function)(**values, progress=progress)
