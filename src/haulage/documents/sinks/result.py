"""What a load of documents into a folder or MarkLogic reports."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from haulage.documents.table import Verdict
from haulage.load.import_result import ImportResult
from haulage.results import count
from haulage.source import left_out_lines


@dataclass(kw_only=True)
class DocumentsResult(ImportResult):
    """The counts of a load of documents, by what became of each."""

    sent: int = 0  # to MarkLogic, which does not say whether it held them before
    reject_files: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 4 if self.rejected else 0

    def add(self, verdicts: Iterable[Verdict | Literal["rejected"]]) -> None:
        for verdict, number in Counter(verdicts).items():
            setattr(self, verdict, getattr(self, verdict) + number)
            self.rows += number

    def summary(self) -> list[str]:
        names = ("inserted", "updated", "sent", "unchanged", "skipped", "rejected")
        outcomes = ", ".join(f"{getattr(self, name):,} {name}" for name in names if getattr(self, name))
        verb = "Would import" if self.status == "planned" else "Imported"
        head = f"{verb} {count(self.rows, 'document')} into {self.target}"
        return [
            f"{head}: {outcomes}" if outcomes else head,
            *(f"Refused documents: {f}" for f in self.reject_files),
            *left_out_lines(self.left_out),
        ]
