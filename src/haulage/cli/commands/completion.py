"""The `completion` command."""

import argparse
from dataclasses import dataclass
from typing import Any

from haulage.job.command import Command
from haulage.progress import Progress
from haulage.results import Result


@dataclass(kw_only=True)
class CompletionScript(Result):
    """The script for a shell."""

    text: str

    def summary(self) -> list[str]:
        return self.text.expandtabs().splitlines()


def _arguments(parser: argparse.ArgumentParser) -> None:
    shells = ("bash", "zsh", "fish", "powershell")
    parser.add_argument(
        "shell",
        nargs="?",
        choices=shells,
        metavar="SHELL",
        help=f"{', '.join(shells)}. Default: bash and zsh.",
    )


def _script(values: dict[str, Any], _: Progress) -> CompletionScript:
    from argcomplete.shell_integration import shellcode  # here, to keep start-up quick

    return CompletionScript(text=shellcode(["haul"], shell=values.get("shell", "bash")))


COMMANDS = [
    Command(
        "completion",
        "Print the script that makes a shell complete haul's options.",
        "completion fish | source",
        _script,
        add_arguments=_arguments,
    )
]
