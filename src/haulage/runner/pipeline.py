"""Runs a job of several streams or steps. Each source is read once, however many writes its rows reach."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from haulage.coverage import mixed
from haulage.errors import HaulageError, UsageError, placed
from haulage.execution.context import Context
from haulage.exports.sink import write_step
from haulage.exports.writer.table import TableWrite, WrittenTable
from haulage.formats import named_by
from haulage.job import Job, Load, Read, Step, Stream, Write
from haulage.job.file_input import FILE, LINE, SHEET
from haulage.job.options import to_plain
from haulage.job.steps import Pin, PinFile, Transform
from haulage.plan.steps.combine import in_turn
from haulage.plan.steps.pipe import Pipe, ScanSource
from haulage.plan.table_plan import TablePlan
from haulage.results import Result
from haulage.runner.pin_file import Placement, with_files
from haulage.schema import Catalog, Table
from haulage.selection import ReadPlan
from haulage.source import Scan
from haulage.sources import open_read
from haulage.sql.names import quote
from haulage.storage import Store
from haulage.waypoints import is_waypoint
from haulage.waypoints.load import Waypoints


@dataclass(frozen=True)
class _Tables:
    """A stream at one of its steps."""

    origin: ReadPlan
    pipes: Sequence[Pipe]
    is_stepped: bool = False  # the source alone does not give these rows

    def map(self, change: Callable[[Pipe], Pipe]) -> "_Tables":
        return replace(self, pipes=[change(pipe) for pipe in self.pipes])

    def selected(self) -> ReadPlan:
        for pipe in self.pipes:
            if not pipe.stored.visible().columns:
                raise HaulageError(
                    f"{pipe.label} has only metadata to write; make columns of them with select"
                )
        # With a defaulted end, an export would go back to the source for other spans, past the steps.
        cut = replace(self.origin.cut, until_defaulted=False, stepped=self.is_stepped)
        return replace(self.origin, tables=self.pipes, cut=cut)


class Pipeline:
    def __init__(self, job: Job, context: Context, report: Callable[[Result], None]) -> None:
        self.job, self.context, self.report = job, context, report
        self.steps = [step for stream in job.streams for step in stream.steps]
        self.loads = [step for step in self.steps if isinstance(step, Load)]
        self.outputs: dict[str, _Tables] = {}  # of the streams that later ones take
        self.waypoints = Waypoints(self.loads, context)

    def run(self) -> None:
        taken = {name for stream in self.job.streams for name in stream.inputs}
        if any(isinstance(step, Write) and step.update for step in self.steps):
            raise UsageError("update reads spans of its own, so it must be the only step of its pipeline")
        self._refuse_shared_files()
        with self.waypoints:
            for stream in self.job.streams:
                self._run_stream(stream, stream.name in taken)

    def _refuse_shared_files(self) -> None:
        """With `overwrite`, the later write would replace the rows of the earlier one."""
        seen = set()
        for stream in self.job.streams:
            for step, place in zip(stream.steps, stream.places[1:], strict=False):
                if isinstance(step, Write) and (named_by(step.dest)[0] or step.path):
                    target = os.path.abspath(os.path.join(step.dest, step.path or ""))
                    if target in seen and "{" not in (step.path or ""):
                        raise UsageError(f"{place}: an earlier write has the same file; give each its own")
                    seen.add(target)

    def _run_stream(self, stream: Stream, is_taken: bool) -> None:
        origin, *places = stream.places or [""] * (len(stream.steps) + 1)
        steps = list(zip(stream.steps, places, strict=True))
        is_checked = self.context.runtime.dry_run
        placements: dict[str, Placement] = {}
        with ExitStack() as source:
            with placed(origin):
                tables = self._read(stream.read, origin, source) if stream.read else self._join(stream)
            for number, (step, place) in enumerate(steps):
                if isinstance(step, Transform):
                    tables = _transformed(tables, step, place)
                    continue
                is_shared = is_taken or number + 1 < len(steps)
                if not is_checked and (is_shared or _reads_again(step)):
                    self._check(tables, steps[number:])  # before a long read, and again with its types
                    tables = _settled(tables, source)
                    self._check(tables, steps[number + 1 :])
                    is_checked = True
                elif (is_shared or _reads_again(step)) and not self.context.runtime.dry_run:
                    tables = tables.map(Pipe.settled)
                with placed(place):
                    if isinstance(step, Write):
                        placements = self._write(step, tables)
                    elif isinstance(step, Load):
                        tables = self._load(step, tables)
                    else:
                        tables = _pinned(tables, step, None if self.context.runtime.dry_run else placements)
            if is_taken:
                self.outputs[stream.name] = _settled(tables, source)

    def _read(self, read: Read, place: str, source: ExitStack) -> _Tables:
        if self.waypoints.will_load(read.source):
            read = replace(read, missing_ok=True)
        selected = source.enter_context(open_read(read, self.context))
        pipes = [Pipe(feed, self._metadata(feed), place, self._lacked(feed)) for feed in selected.tables]
        return _Tables(selected, pipes)

    def _metadata(self, feed: TablePlan) -> list[str]:
        """The hidden columns to read: a waypoint's, any that a step names, and a load's for messages."""
        text = str([to_plain(step) for step in self.steps])
        wanted = (FILE, LINE, SHEET) if self.loads else ()
        hidden = (column for column in feed.stored.columns if column.hidden)
        return [quote(c.name) for c in hidden if c.pinned or c.name in text or c.name in wanted]

    def _lacked(self, feed: TablePlan) -> set[str]:
        """The columns that only some of its files have. That takes a read, so only if they may overwrite."""
        overwrites = any(
            (load.deletes or load.mode == "upsert") and not is_waypoint(load.target) for load in self.loads
        )
        overwrites |= any(
            isinstance(step, Write) and _reads_again(step) for step in self.steps
        )  # an export may later
        absent_columns = getattr(feed.source, "absent_columns", None)
        if not overwrites or not absent_columns:
            return set()
        return set().union(*absent_columns(feed.stored).values())

    def _join(self, stream: Stream) -> _Tables:
        """Streams of one table each become one table. Otherwise tables join their namesakes."""
        inputs = [self.outputs[name] for name in stream.inputs]
        if len(inputs) == 1:
            return inputs[0]
        are_single = all(len(tables.pipes) <= 1 for tables in inputs)
        namesakes: dict[tuple[str | None, str], list[Pipe]] = {}
        for pipe in (pipe for tables in inputs for pipe in tables.pipes):
            name = (None, stream.name) if are_single else (pipe.stored.namespace, pipe.stored.name)
            namesakes.setdefault(name, []).append(pipe)
        pipes = [self._joined(parts, Table(name, (), space)) for (space, name), parts in namesakes.items()]
        read = Read(source=tuple(to_plain(tables.origin.read)["source"] for tables in inputs))
        moment = {"sources": [tables.origin.source.moment() for tables in inputs], "consistent": False}
        left_out = tuple(item for tables in inputs for item in tables.origin.catalog.left_out)
        catalog = Catalog(tuple(pipe.stored for pipe in pipes), left_out=left_out)
        return _Tables(
            ReadPlan(read, ScanSource(Scan(Table("", ()), []), moment), catalog, pipes), pipes, True
        )

    def _joined(self, pipes: Sequence[Pipe], named: Table) -> Pipe:
        coverage = mixed((pipe.coverage for pipe in pipes), "its rows come from several streams")
        return Pipe.over(in_turn([pipe.rows for pipe in pipes], named), self.context, coverage)

    def _check(self, tables: _Tables, steps: Sequence[tuple[Step, str]]) -> None:
        """Finds a mistake in a later step before an earlier one writes anything."""
        rehearsal = copy.copy(self.context)
        rehearsal.runtime = replace(self.context.runtime, dry_run=True)
        for step, place in steps:
            if any(pipe.lacks_types for pipe in tables.pipes):
                return
            if isinstance(step, Transform):
                tables = _transformed(tables, step, place)
            with placed(place):
                if isinstance(step, Write):
                    write_step(step, replace(tables.selected(), why={}), rehearsal)  # which counts no rows
                elif isinstance(step, Load):
                    self.waypoints.check(step, tables.pipes)
                elif isinstance(step, PinFile):
                    tables = _pinned(tables, step, None)

    def _write(self, write: Write, tables: _Tables) -> dict[str, Placement]:
        placements = {}

        def observe(table: TableWrite, written: WrittenTable, dest: Store) -> None:
            placements[table.plan.label] = Placement(table.template, written.files, dest)

        self.report(write_step(write, tables.selected(), self.context, observe))
        return {} if write.dest == "-" else placements

    def _load(self, load: Load, tables: _Tables) -> _Tables:
        from haulage.load.sink import load_step

        if not is_waypoint(load.target):
            self.report(load_step(load, tables.selected(), self.context))
            return tables
        result, passed = self.waypoints.load(load, tables.origin, tables.pipes)
        self.report(result)
        return replace(tables, pipes=[passed], is_stepped=tables.is_stepped or load.only_changed)


def _reads_again(step: Step) -> bool:
    """An export folder does, for its companion files and to compare or finish an earlier run's."""
    if isinstance(step, Write):
        return not (step.loose or step.dest == "-" or named_by(step.dest)[0])
    return isinstance(step, Load) and is_waypoint(step.target)


def _transformed(tables: _Tables, step: Transform, place: str) -> _Tables:
    return replace(tables.map(lambda pipe: pipe.then(step, place)), is_stepped=True)


def _settled(tables: _Tables, source: ExitStack) -> _Tables:
    """The source is closed too, so that a later load can write to the database that was read."""
    tables = tables.map(Pipe.settled)
    source.close()
    return tables


def _pinned(tables: _Tables, step: PinFile, placements: dict[str, Placement] | None) -> _Tables:
    """With no `placements`, as when nothing is really written, the metadata are NULL."""

    def pin(pipe: Pipe) -> Pipe:
        if placements is None:
            return pipe.then(Pin(values=dict.fromkeys(filter(None, (step.name, step.path)), "NULL::TEXT")))
        if pipe.label not in placements:
            raise UsageError("pin_file needs a write of loose files, or of one file, just before it")
        return pipe.holding(with_files(pipe.rows, step, placements[pipe.label]))

    return tables.map(pin)
