"""Version numbers for a bare model folder that trainers overwrite: each new state of its files takes the next."""

import re

import lakestore
from lakestore import join
from lakestore.documents import Document


class _Numbered(Document):
    number: int
    checksum: str


def number_for(state: str, checksum: str | None, above: int) -> int:
    """The last state's number if the files are the same, else the next one, which is higher than `above`."""
    folder = join(state, "overwrites")
    names = [entry.name for entry in lakestore.list_dir(folder) if re.fullmatch(r"\d+\.json", entry.name)]
    last = _Numbered.read_if_intact(join(folder, names[-1])) if names else None
    if last and last.checksum == checksum and last.number >= above:
        return last.number
    return max(int(names[-1].removesuffix(".json")) if names else 0, above) + 1


def claim_number(state: str, checksum: str, above: int) -> int:
    """Rival runs agree, as a number is taken by exclusive create."""
    lakestore.make_dirs(join(state, "overwrites"))
    while True:
        claim = _Numbered(number=number_for(state, checksum, above), checksum=checksum)
        location = join(state, "overwrites", f"{claim.number:020d}.json")
        if not lakestore.exists(location):
            claim.create_if_absent(location)
        if _Numbered.read_if_intact(location) == claim:
            return claim.number
