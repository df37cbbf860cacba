"""Joins the rows that leave several streams into those of one."""

from collections.abc import Sequence

from haulage.execution.context import Context
from haulage.job import Read
from haulage.job.options import to_plain
from haulage.plan.cut import Cut
from haulage.plan.nodes.leaves import MaterializedNode
from haulage.plan.nodes.union import UnionNode
from haulage.plan.table_plan import TablePlan
from haulage.schema import Catalog, Table
from haulage.selection import ReadPlan


def joined_streams(name: str, inputs: Sequence[ReadPlan], context: Context) -> ReadPlan:
    """Join materialized streams. Those of one table each become the table `name`; else namesakes join."""
    are_single = all(len(rows.tables) <= 1 for rows in inputs)
    namesakes: dict[Table, list[MaterializedNode]] = {}
    for rows in inputs:
        for plan in rows.tables:
            node = plan.node
            assert isinstance(node, MaterializedNode)
            named = Table(name, ()) if are_single else Table(node.schema.name, (), node.schema.namespace)
            namesakes.setdefault(named, []).append(node)
    tables = [TablePlan.over(UnionNode(nodes, named), context) for named, nodes in namesakes.items()]
    left_out = tuple(item for rows in inputs for item in rows.catalog.left_out)
    return ReadPlan(
        read=Read(source=tuple(to_plain(rows.read)["source"] for rows in inputs)),
        source=None,
        catalog=Catalog(tuple(plan.stored for plan in tables), left_out=left_out),
        tables=tables,
        cut=Cut(stepped=True),
        snapshot={"sources": [rows.moment() for rows in inputs], "consistent": False},
    )
