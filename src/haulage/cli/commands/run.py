"""The `run` command."""

import argparse

from haulage.job import Runtime
from haulage.job.command import Command, calling


class _PrintSchema(argparse.Action):
    """Prints the JSON Schema of a pipeline and exits, as --help does."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # Imported here, to keep start-up quick.
        import json

        from haulage.pipelines.json_schema import json_schema

        print(json.dumps(json_schema(), indent=1))
        parser.exit()


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pipeline", metavar="PIPELINE", help="A file of YAML, gateway XML or a batch spec.")
    parser.add_argument(
        "--var", dest="variables", action="append", metavar="NAME=VALUE", help="Set one of its variables."
    )
    parser.add_argument("--overwrite", action="store_true", help="Let every write replace its files.")
    parser.add_argument("--schema", action=_PrintSchema, nargs=0, help="Print the JSON Schema of the YAML.")


COMMANDS = [
    Command(
        "run",
        "Run a pipeline: reads, steps and any number of writes.",
        "run nightly.yaml --var year=2025",
        calling("run"),
        groups=(("running", Runtime),),
        add_arguments=_add_arguments,
    )
]
