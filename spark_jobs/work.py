"""The folder in which an hour is scored: its plan, a receipt for each finished split, and the parts."""

from dataclasses import dataclass

import lakestore
from lakestore import join
from lakestore.documents import Document
from model_registry.reasons import has_out_of_memory_rows
from spark_jobs.spec import REJECTED_FOLDER, Tally

INACTIVE_SUFFIX = ".inactive"
"""On each part that is not published, because a recursive `*.parquet` glob enters hidden directories too."""


class Receipt(Document):
    """Created exclusively once a split's parts are whole. Only the parts that a receipt names are published."""

    tally: Tally


@dataclass(frozen=True)
class Work:
    folder: str

    @property
    def plan(self) -> str:
        return join(self.folder, "plan.json")

    @property
    def parts(self) -> str:
        return join(self.folder, "parts")

    @property
    def result(self) -> str:
        return join(self.folder, "result.json")

    @property
    def staged(self) -> str:
        return join(self.folder, "staged")

    def get_part_location(self, name: str) -> str:
        return join(self.parts, name + INACTIVE_SUFFIX)

    def receipt(self, split: int) -> str:
        return join(self.folder, "receipts", f"{split}.json")

    def finished(self) -> set[int]:
        names = (entry.name.removesuffix(".json") for entry in lakestore.list_dir(join(self.folder, "receipts")))
        return {int(name) for name in names if name.isdigit()}

    def collect_resumable_splits(self) -> dict[int, Tally]:
        """Return the finished splits' tallies by index, and remove the receipts of splits that must be scored again.

        Those are the splits with a damaged receipt, a missing or truncated part, or rows rejected for lack of memory.
        """
        if not (indexes := self.finished()):
            return {}
        sizes = {join(self.parts, entry.name): entry.size for entry in lakestore.walk(self.parts)}
        tallies = {}
        for index in indexes:
            receipt = Receipt.read_if_intact(self.receipt(index))
            if (
                receipt
                and not has_out_of_memory_rows(receipt.tally.reasons)
                and all(sizes.get(self.get_part_location(part.name)) == part.size for part in receipt.tally.parts)
            ):
                tallies[index] = receipt.tally
            else:
                lakestore.remove(self.receipt(index))
        return tallies

    def remove_receipts(self) -> None:
        for index in self.finished():
            lakestore.remove(self.receipt(index))

    def create(self) -> None:
        lakestore.make_dirs(join(self.folder, "receipts"))
        lakestore.make_dirs(join(self.parts, REJECTED_FOLDER))
