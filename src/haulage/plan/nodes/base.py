"""What every node of a plan knows and does."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

from haulage.coverage import Coverage, mixed
from haulage.execution.context import Context
from haulage.plan.coverage import STEPPED
from haulage.schema import Table
from haulage.source import Scan
from haulage.sql.clock import volatile
from haulage.sql.syntax import OWN_DIALECT

UNORDERED_LIMIT = "a limit with no order"


class PlanNode(ABC):
    """One operation on a table's rows. Subclasses are frozen dataclasses that compare by identity."""

    @property
    @abstractmethod
    def schema(self) -> Table:
        """The columns that it gives, in the types known when it was planned."""

    @property
    def inputs(self) -> Sequence["PlanNode"]:
        """The nodes whose rows it takes."""
        return ()

    @abstractmethod
    def run(self, inputs: Sequence[Scan], context: Context) -> Scan:
        """Turn its inputs' parts into its own. Only the executor calls this. May raise `SchemaWidened`."""

    def own_coverage(self, inputs: Sequence[Coverage]) -> Coverage:
        """Which rows it stands for, given what its inputs do. The default is unknown, which allows no delete."""
        return mixed(inputs, STEPPED)

    def own_volatility(self) -> str | None:
        """Why it might give other rows for the same input next time; None if it would not."""
        return None

    @cached_property
    def coverage(self) -> Coverage:
        """Which rows of the table the whole plan, up to this node, stands for."""
        found: dict[PlanNode, Coverage] = {}
        for node in self.walk():
            found[node] = node.own_coverage([found[each] for each in node.inputs])
        return found[self]

    @property
    def why_unrepeatable(self) -> str | None:
        """Why the whole plan might give other rows for the same data next time; None if it would not."""
        reasons = (node.own_volatility() for node in reversed(self.walk()))
        return next(filter(None, reasons), None)

    def walk(self, known: Container["PlanNode"] = ()) -> list["PlanNode"]:
        """List this node and all below it, each after its inputs, but not the `known` ones and theirs."""
        nodes, pending = [], [self]
        while pending:  # a pipeline may have more steps than Python allows nested calls
            node = pending.pop()
            if node not in known:
                nodes.append(node)
                pending += node.inputs
        return nodes[::-1]


@dataclass(frozen=True, eq=False, repr=False)
class UnaryNode(PlanNode):
    """A node with one input. By default it has that input's schema, and unknown coverage."""

    input: PlanNode

    @cached_property
    def schema(self) -> Table:
        return self.input.schema

    @property
    def inputs(self) -> Sequence[PlanNode]:
        return (self.input,)

    @abstractmethod
    def apply(self, rows: Scan, context: Context) -> Scan:
        """Turn the input's parts into its own."""

    def covers(self, given: Coverage) -> Coverage:
        """Which rows it stands for, if its input stands for `given`."""
        return given.forgotten(STEPPED)

    def run(self, inputs: Sequence[Scan], context: Context) -> Scan:
        return self.apply(inputs[0], context)

    def own_coverage(self, inputs: Sequence[Coverage]) -> Coverage:
        return self.covers(inputs[0])


def volatility_of(
    expressions: Sequence[str | None], dialect: str = OWN_DIALECT, table: Table | None = None
) -> str | None:
    """Name the first use of the clock or of chance in these expressions, if there is one."""
    for sql in expressions:
        if name := volatile(sql, dialect, table.columns if table else ()):
            return f"it uses {name}"
    return None
