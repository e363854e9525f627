"""The log of which version serves. Records are numbered and created exclusively, so a stale decision loses."""

import re
from datetime import UTC, datetime
from typing import Literal

import lakestore
from lakestore import HourscoreError, join
from lakestore.documents import Document
from model_registry.content import has_same_content, preserve_identity
from model_registry.verdicts import Version

Action = Literal["promote", "rollback"]
_FILE_NAME = re.compile(r"(\d+)\.json|backup-(\d+)")


class Promotion(Document):
    """One change. It repeats the whole state, so that a run reads only the last record."""

    number: int
    action: Action
    serving: Version
    at: datetime
    by: str
    reason: str
    revoked: tuple[Version, ...]
    newest: Version
    """The highest version of `source` that has served. Only a newer one is promoted automatically."""
    source: str
    held: bool


def is_contender(version: Version, last: Promotion | None) -> bool:
    """Return whether `version` is new enough to take over from the serving one."""
    return last is None or (version not in (last.serving, last.newest) and version.number >= last.newest.number)


def _get_locations(state: str, number: int) -> tuple[str, str]:
    """Return the record's location and its backup's. Losing the last record would undo a rollback."""
    return join(state, "promotions", f"{number:08d}.json"), join(state, "promotions", f"backup-{number:08d}")


def _list_numbers(state: str) -> list[int]:
    matches = (_FILE_NAME.fullmatch(entry.name) for entry in lakestore.list_dir(join(state, "promotions")))
    return sorted({int(match[1] or match[2]) for match in matches if match})


def _read(state: str, number: int) -> Promotion | None:
    return next(filter(None, map(Promotion.read_if_intact, _get_locations(state, number))), None)


def read_promotions(state: str) -> list[Promotion]:
    """Return the intact records, oldest first."""
    return list(filter(None, (_read(state, number) for number in _list_numbers(state))))


def last_promotion(state: str) -> Promotion | None:
    if not (numbers := _list_numbers(state)):
        return None
    if promotion := _read(state, numbers[-1]):
        return promotion
    damaged = " and ".join(filter(lakestore.exists, _get_locations(state, numbers[-1])))
    raise HourscoreError(
        f"The last promotion is damaged, so the serving version is unknown. Delete {damaged}, and at once repeat any "
        "`hourscore model promote` or `rollback` that `hourscore model log` lacks."
    )


def back_up_promotion(state: str, promotion: Promotion) -> None:
    """Write whichever of the record's two files is missing or damaged."""
    for location in _get_locations(state, promotion.number):
        if Promotion.read_if_intact(location) is None:
            promotion.write(location)


def append_promotion(
    state: str,
    after: Promotion | None,
    serving: Version,
    *,
    source: str,
    by: str,
    reason: str,
    action: Action = "promote",
    held: bool = False,
) -> Promotion | None:
    """None if another record has followed `after` meanwhile."""
    revoked = [*after.revoked] if after else []
    if after and action == "rollback":
        revoked.append(after.serving)
    promotion = Promotion(
        number=after.number + 1 if after else 1,
        action=action,
        serving=serving,
        at=datetime.now(UTC),
        by=by,
        reason=reason,
        revoked=tuple(version for version in revoked if not has_same_content(state, version, serving)),
        newest=after.newest if after and after.source == source and after.newest.number > serving.number else serving,
        source=source,
        held=held,
    )
    for version in promotion.revoked:
        preserve_identity(state, version)
    lakestore.make_dirs(join(state, "promotions"))
    if not promotion.create_if_absent(_get_locations(state, promotion.number)[0]):
        return None
    back_up_promotion(state, promotion)
    return promotion
