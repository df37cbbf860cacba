"""Checks an export's files against its manifest and SHA256SUMS."""

import hashlib
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from haulage import progress
from haulage.archive.manifest import CHECKSUMS, MANIFEST, Manifest, OtherFile, checksum_lines
from haulage.archive.publish import as_published, is_litter
from haulage.engine.context import Context
from haulage.engine.write.files import DataFile
from haulage.errors import HaulageError
from haulage.job.file_output import FileOutput
from haulage.schema import Table, type_name
from haulage.source import PART_BYTES
from haulage.storage import Store
from haulage.storage.local import LocalStore
from haulage.values.normal import columns_of

File = TypeVar("File", bound=DataFile | OtherFile)
_FILE_COST = 64 << 10  # opening a file takes about as long as reading this many bytes


@dataclass(frozen=True)
class Damage:
    path: str
    problem: str


def find_damage(
    store: Store, manifest: Manifest, text: bytes, context: Context, text_contents: bool = True
) -> list[Damage]:
    """Only Parquet states its columns and row count. A caller that will read the rows anyway can spare
    the other formats' `text_contents`.
    """
    store = as_published(store, manifest)
    found = dict(store.list())
    damage = [Damage(path, "missing") for path in manifest.paths() - found.keys()]
    damage += [
        Damage(path, "extra: the manifest does not list it")
        for path in found.keys() - manifest.paths()
        if not is_litter(path)
    ]
    if isinstance(store, LocalStore):
        links = {
            path for path in found if (store.root / path).is_symlink() or not (store.root / path).is_file()
        }
        damage += [Damage(path, "a link or device, not a file of the export's own") for path in links]
        found = {path: size for path, size in found.items() if path not in links}
    if CHECKSUMS in found:
        damage += _checksum_list_damage(store, checksum_lines(manifest, text))
    tasks = [partial(_check_files, store, files, None) for files in bundles(manifest.other_files, found)]
    for entry in manifest.tables:
        if entry.rows != (listed := sum(file.rows for file in entry.files)):
            damage.append(
                Damage(
                    MANIFEST, f"wrong row count: {entry.name} has {entry.rows:,}, and its files {listed:,}"
                )
            )
        is_opened = entry.restorable and (text_contents or entry.file_output.format == "parquet")
        expected = (entry.definition, entry.file_output) if is_opened else None
        tasks += [partial(_check_files, store, files, expected) for files in bundles(entry.files, found)]
    context.progress.stage("checking files", sum(entry.rows for entry in manifest.tables))
    damage += [item for items in context.run(tasks) for item in items]
    return sorted(damage, key=lambda item: item.path)


def bundles(
    files: Iterable[File], present: Container[str] | None = None, size: int = PART_BYTES // 4
) -> Iterator[list[File]]:
    """Neighbouring files, grouped into a task's worth."""
    bundle: list[File] = []
    filled = 0
    for file in files:
        if present is None or file.path in present:
            bundle.append(file)
            filled += file.bytes + _FILE_COST
        if filled >= size:
            yield bundle
            bundle, filled = [], 0
    if bundle:
        yield bundle


def _checksum_list_damage(store: Store, expected: bytes) -> list[Damage]:
    with store.open(CHECKSUMS) as file:
        actual = file.read(2 * len(expected))
    differing = set(actual.splitlines()) ^ set(expected.splitlines())
    if any(line.endswith(b"  " + MANIFEST.encode()) for line in differing):
        return [Damage(MANIFEST, f"changed: its checksum is not the one in {CHECKSUMS}")]
    return [Damage(CHECKSUMS, "changed: it does not agree with the manifest")] if actual != expected else []


def _check_files(
    store: Store, files: Sequence[DataFile | OtherFile], expected: tuple[Table, FileOutput] | None
) -> list[Damage]:
    damage = []
    for file in files:
        try:
            with store.open(file.path) as opened:
                digest = hashlib.file_digest(opened, "sha256").hexdigest()  # type: ignore[call-overload]
                problem = (
                    None
                    if (digest, opened.tell()) == (file.sha256, file.bytes)
                    else "changed: its checksum differs"
                )
            if not problem and expected and isinstance(file, DataFile):
                problem = _content_problem(store, file, *expected)
        except (OSError, pa.ArrowException, HaulageError) as error:
            progress.advance(0)  # a cancellation is no damage
            problem = f"unreadable: {error}"
        if problem:
            damage.append(Damage(file.path, problem))
        progress.advance(file.rows if isinstance(file, DataFile) else 0)
    return damage


def _content_problem(store: Store, file: DataFile, table: Table, options: FileOutput) -> str | None:
    if options.format == "parquet":
        import pyarrow.parquet as pq

        with store.open(file.path) as opened:
            parquet = pq.ParquetFile(opened, arrow_extensions_enabled=True)
        found = replace(table, columns=columns_of(parquet.schema_arrow))
        if _outline(found) != _outline(table):
            return f"wrong schema: it has {_outline(found)}, and the manifest {_outline(table)}"
        rows = parquet.metadata.num_rows
    else:
        from haulage.files.restore import restore_parts  # the readers, which no export needs

        parts = restore_parts(store, file.path, file.bytes, table, table.names, options)
        rows = sum(len(batch) for part in parts for batch in part.batches())
    return None if rows == file.rows else f"wrong row count: it has {rows:,}, and the manifest {file.rows:,}"


def _outline(table: Table) -> str:
    return "(" + ", ".join(f"{column.name} {type_name(column.type)}" for column in table.columns) + ")"
