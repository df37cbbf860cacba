"""The `export`, `verify`, `import` and `inspect` commands."""

from haulage.job import Load, Read, Runtime, Write
from haulage.job.command import Command, calling
from haulage.job.documents import Documents
from haulage.job.file_input import FileInput
from haulage.job.file_output import FileOutput
from haulage.job.scope import Scope
from haulage.job.verify import Verify

READ, RUNTIME = ("reading", Read), ("running", Runtime)
MORE_READ = (("scope and time", Scope), ("input files", FileInput))


COMMANDS = [
    Command(
        "export",
        "Write a source's tables as verified, partitioned files.",
        'export shop.sqlite lake -t orders --path "{placed_at:%Y-%m}.parquet" --order-by placed_at',
        calling("export"),
        ("source", "dest"),
        (READ, ("writing", Write), ("output files", FileOutput), *MORE_READ, RUNTIME),
    ),
    Command(
        "verify",
        "Check an export's files, and its rows against a database.",
        "verify lake --against shop.sqlite",
        calling("verify"),
        ("export",),
        (("comparing", Verify), RUNTIME),
    ),
    Command(
        "import",
        "Load an export, files or another database, so that a rerun is safe.",
        "import orders.csv shop.sqlite --key id --mode upsert",
        calling("import_"),
        ("source", "target"),
        (READ, ("loading", Load), ("documents", Documents), *MORE_READ, RUNTIME),
    ),
    Command(
        "inspect",
        "Show a source's tables, columns, types, counts and first rows.",
        "inspect shop.sqlite -t orders",
        calling("inspect"),
        ("source",),
        (READ, *MORE_READ, RUNTIME),
    ),
]
