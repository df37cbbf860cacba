"""The subcommands. Each module here lists its own in `COMMANDS`, and imports nothing heavy."""

import importlib

from haulage.cli.command import Command
from haulage.errors import UsageError, unknown

# In the order of the help. A command loads only its own module.
MODULES = {
    **dict.fromkeys(("export", "verify", "import", "inspect"), "tables"),
    "run": "run",
    "copy": "copy",
    "import-aggregate-json-files": "flux",
    "jobs": "jobs",
    "completion": "completion",
}


def command_named(name: str) -> Command:
    if name not in MODULES:
        raise UsageError(unknown("command", name, MODULES))
    commands: list[Command] = importlib.import_module(f"{__name__}.{MODULES[name]}").COMMANDS
    return next(command for command in commands if command.name == name)
