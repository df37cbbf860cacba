"""Runs plans: turns their nodes into parts, and starts again when a value needs a wider type."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TypeVar, cast

from haulage import progress
from haulage.execution.context import Context
from haulage.execution.spill import spool
from haulage.plan.nodes.base import PlanNode
from haulage.plan.nodes.leaves import MaterializedNode
from haulage.schema import Column, Table
from haulage.source import Scan, SchemaWidened

T = TypeVar("T")


class Executor:
    """Runs the plans over one table, and holds all that changes meanwhile.

    Some types are known only once every value has been read. A part that meets a value which does not fit
    raises `SchemaWidened`. Nodes never change: `run` notes the wider type, and the plan is built again.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.path_types: defaultdict[str, dict[str, Column]] = defaultdict(dict)  # by `ProjectNode.key`
        self._source_types: dict[str, Column] = {}
        self._scans: dict[PlanNode, Scan] = {}
        self._planned: dict[Hashable, object] = {}  # what was built on the types known so far
        self._lasting: dict[Hashable, object] = {}

    def run(self, attempt: Callable[[], T]) -> T:
        """Call `attempt`, which builds a plan and reads it, again and again until no type proves too narrow."""
        while True:
            try:
                return attempt()
            except SchemaWidened as widened:
                self.widen(widened)

    def run_once(self, attempt: Callable[[], T]) -> T | None:
        """Call `attempt`, and give up with None if a type proves too narrow."""
        try:
            return attempt()
        except SchemaWidened:
            return None

    def widen(self, widened: SchemaWidened) -> None:
        """Note wider types, and forget the plans that were built on the old ones."""
        types = self._source_types if widened.projection is None else self.path_types[widened.projection]
        types.update((column.name, column) for column in widened.columns)
        self._planned.clear()
        self._scans.clear()

    def widened(self, table: Table) -> Table:
        """The source's table, in the types that its values have needed so far."""
        return table.widened(self._source_types.values()) if self._source_types else table

    def planned(self, key: Hashable, build: Callable[[], T]) -> T:
        """Cache what `build` gives, until a type is widened."""
        return cast(T, _cached(self._planned, key, build))

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Cache what `work` gives for good, since this table's types make no difference to it."""
        return cast(T, _cached(self._lasting, key, work))

    def scan(self, root: PlanNode) -> Scan:
        """Turn a plan into parts. Each is a task's worth of rows, and does the plan's work when it is read."""
        for node in root.walk(self._scans):
            rows = node.run([self._scans[each] for each in node.inputs], self.context)
            self._scans[node] = replace(rows, table=node.schema)
        return self._scans[root]

    def drain(self, root: PlanNode) -> None:
        """Read all of a plan's rows here, only to learn their types."""
        for _ in self.scan(root).batches():
            progress.advance(0)

    def materialize(self, root: PlanNode) -> MaterializedNode:
        """Read a plan's rows on all workers, and keep them in scratch files."""
        return MaterializedNode(spool(self.scan(root), self.context), root.coverage, root.why_unrepeatable)


def _cached(cache: dict[Hashable, object], key: Hashable, build: Callable[[], object]) -> object:
    if key not in cache:
        cache[key] = build()
    return cache[key]
