"""The registry of subcommands. Each module lists its own in `COMMANDS`, and imports nothing heavy."""

import importlib

from haulage.errors import UsageError, unknown
from haulage.job.command import Command

# In the order of the help. A command loads only its own module.
MODULES = {
    **dict.fromkeys(("export", "verify", "import", "inspect"), "haulage.cli.commands.tables"),
    "run": "haulage.cli.commands.run",
    "copy": "haulage.compat.asterixdb.command",
    "import-aggregate-json-files": "haulage.compat.flux.command",
    "jobs": "haulage.cli.commands.jobs",
    "completion": "haulage.cli.commands.completion",
}


def command_named(name: str) -> Command:
    """Import a subcommand's module, and return its declaration."""
    if name not in MODULES:
        raise UsageError(unknown("command", name, MODULES))
    commands: list[Command] = importlib.import_module(MODULES[name]).COMMANDS
    return next(command for command in commands if command.name == name)
