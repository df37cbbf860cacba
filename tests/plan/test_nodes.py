"""What a plan's nodes know, and how the executor runs them."""

from dataclasses import FrozenInstanceError, dataclass

import pyarrow as pa
import pytest

from haulage.coverage import ALL, LIMITED
from haulage.execution.context import Context
from haulage.job import Runtime
from haulage.job.steps import Derive, Filter, Merge, Select, Sort
from haulage.plan.nodes.base import UnaryNode
from haulage.plan.nodes.leaves import ScanNode
from haulage.plan.nodes.rowwise import MapNode
from haulage.plan.table_plan import ScanSpec, TablePlan
from haulage.schema import TEXT, Catalog, Column, Table
from haulage.source import Scan, SchemaWidened

TABLE = Table("t", (Column("id", pa.int64()), Column("v", pa.int64()), Column("doc", TEXT)))
ROWS = [{"id": 1, "v": 10, "doc": '{"n": 1}'}, {"id": 2, "v": 20, "doc": '{"n": 2.5}'}]


@dataclass
class ListPart:
    table: Table
    rows: list

    def batches(self):
        for row in self.rows:
            if "v" in self.table.names and self.table.column("v").type == TEXT:
                row = row | {"v": str(row["v"])}
            elif "v" in self.table.names and isinstance(row["v"], str):
                raise SchemaWidened([Column("v", TEXT)])
            yield pa.RecordBatch.from_pylist([row], self.table.arrow_schema)


class ListSource:
    filters = False

    def __init__(self, rows):
        self.rows, self.asked = rows, []

    def catalog(self):
        return Catalog((TABLE,))

    def scan(self, table, where=None, limit=None):
        self.asked.append((table.names, limit))
        return Scan(table, [ListPart(table, self.rows)], len(self.rows), local=True)

    def coverage(self, table):
        return ALL


@pytest.fixture
def plan_of():
    with Context(Runtime(workers=1)) as context:
        yield lambda rows=ROWS, **spec: TablePlan(ListSource(rows), TABLE, ScanSpec(**spec), context)


def rows_of(plan):
    return plan.consume(lambda scan: [row for batch in scan.batches() for row in batch.to_pylist()])


def test_flags_and_steps_build_the_same_kinds_of_node(plan_of):
    by_flags = plan_of(filter="v > 10", columns="v + 1 AS w")
    by_steps = plan_of().then(Filter(where="v > 10")).then(Select(columns="v + 1 AS w"))
    assert rows_of(by_flags) == rows_of(by_steps) == [{"w": 21}]
    kinds = [{type(node).__name__ for node in plan.root().walk()} for plan in (by_flags, by_steps)]
    assert kinds[0] == kinds[1] - {"MapNode"} == {"ScanNode", "FilterNode", "ProjectNode"}


def test_a_step_leaves_the_plan_before_it_as_it_was(plan_of):
    before = plan_of().then(Derive(values={"w": "v * 2"}))
    after = before.then(Filter(where="w > 20"))
    assert (len(rows_of(before)), len(rows_of(after))) == (2, 1)
    with pytest.raises(FrozenInstanceError):
        after.root().input = None


def test_a_new_node_that_says_nothing_of_its_coverage_allows_no_delete(plan_of):
    class Forgetful(UnaryNode):
        def apply(self, rows, context):
            return rows

    assert plan_of().then(Sort(order_by="v")).coverage == ALL
    assert plan_of().then(Forgetful).coverage.unknown
    assert plan_of().then(lambda node: MapNode(node, node.schema)).coverage.unknown
    assert plan_of(limit=1).then(Forgetful).coverage == LIMITED


@pytest.mark.parametrize(
    ("step", "is_kept"),
    [
        (Sort(order_by="v"), True),
        (Derive(values={"w": "v + 1"}), True),
        (Select(columns="id, v"), True),
        (Derive(values={"V": "v + 1"}), False),
        (Select(columns="id, id AS v"), False),
        (Select(columns="id"), False),
        (Filter(where="id > 0"), False),
        (Merge(key="id"), False),
    ],
)
def test_a_reads_condition_outlasts_only_the_steps_that_keep_its_rows_and_columns(plan_of, step, is_kept):
    plan = plan_of(where="v > 10").then(step)
    for each in (plan, plan.materialized()):
        assert [condition.sql for condition in each.coverage.conditions] == (["v > 10"] if is_kept else [])
        assert bool(each.coverage.unknown) != is_kept


def test_a_plan_repeats_unless_one_of_its_nodes_does_not(plan_of):
    assert plan_of(limit=1, order_by="id").why_unrepeatable is None
    assert plan_of(limit=1).why_unrepeatable == "a limit with no order"
    assert plan_of(where="random() < 2").why_unrepeatable == "it uses random"
    assert (
        plan_of().then(Derive(values={"r": "random()"})).materialized().why_unrepeatable == "it uses random"
    )


def test_a_plan_that_changes_nothing_gives_the_sources_own_parts(plan_of):
    assert [type(part) for part in plan_of().scan().parts] == [ListPart]
    assert [type(part) for part in plan_of(columns="id, v").scan().parts] == [ListPart]


def test_the_source_is_asked_for_no_more_than_is_used(plan_of):
    limited, filtered = plan_of(columns="id", limit=1), plan_of(columns="id", where="v > 10", limit=1)
    assert (rows_of(limited), rows_of(filtered)) == ([{"id": 1}], [{"id": 2}])
    assert (limited.source.asked, filtered.source.asked) == ([(["id"], 1)], [(["id", "v"], None)])
    scan = plan_of().then(Filter(where="v > 10")).then(Select(columns="id")).root().walk()[0]
    assert isinstance(scan, ScanNode) and scan.schema.names == ["id", "v"]


def test_the_executor_plans_again_when_the_source_or_a_path_needs_a_wider_type(plan_of):
    plan = plan_of([*ROWS, {"id": 3, "v": "many", "doc": None}]).then(Select(columns="v, doc.n AS n"))
    first = plan.root()
    assert rows_of(plan) == [{"v": "10", "n": 1.0}, {"v": "20", "n": 2.5}, {"v": "many", "n": None}]
    assert (first.schema.column("v").type, plan.table().column("v").type) == (pa.int64(), TEXT)


def test_two_steps_learn_their_own_types_for_a_column_of_one_name(plan_of):
    start = plan_of([{"id": 1, "v": 1, "doc": '{"a": 1, "b": "x"}'}]).materialized()
    number, text = (start.then(Select(columns=f"doc.{key} AS n")) for key in "ab")
    assert (rows_of(text), rows_of(number)) == ([{"n": "x"}], [{"n": 1}])


def test_a_widening_that_a_worker_reports_is_applied_before_the_next_attempt(plan_of):
    plan, types = plan_of(), []
    stale = plan.try_scan()
    reported = SchemaWidened([Column("v", TEXT)])
    plan.consume(lambda scan: types.append(scan.table.column("v").type), scan=stale, after=reported)
    assert types == [TEXT]
