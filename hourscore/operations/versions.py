"""The newest versions, for a few reads however many there have been."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime

import lakestore
from lakestore import join
from model_registry.promotions import is_contender
from model_registry.registry import Registry
from model_registry.verdicts import Verdict

MOST = 24


@dataclass(frozen=True)
class Standing:
    number: int
    verdict: str
    state: str = ""
    engine: str | None = None
    reason: str | None = None
    vetted_at: datetime | None = None


def recent_verdicts(registry: Registry) -> list[Verdict]:
    """The last one of each version, oldest first."""
    folder = join(registry.state, "verdicts")
    files = [entry for entry in lakestore.list_dir(folder) if entry.name[0].isdigit()]
    newest = sorted(files, key=lambda entry: entry.modified_ns)[-MOST:]
    with ThreadPoolExecutor(8) as pool:
        verdicts = filter(None, pool.map(Verdict.read_if_intact, (join(folder, entry.name) for entry in newest)))
    return list({verdict.version: verdict for verdict in sorted(verdicts, key=lambda each: each.vetted_at)}.values())


def standings(registry: Registry) -> list[Standing]:
    """Newest first, with the serving version and the folders that have not been vetted yet."""
    promotion, verdicts = registry.last_promotion(), {verdict.version: verdict for verdict in recent_verdicts(registry)}
    states = {}
    if promotion:
        states = dict.fromkeys(promotion.revoked, "revoked") | {promotion.serving: "serving"}
        if serving := registry.verdict(promotion.serving):
            verdicts[serving.version] = serving
    highest, found = promotion.newest.number if promotion else -1, []
    for version, verdict in verdicts.items():
        state = states.get(version, "not promoted" if verdict.servable and version.number > highest else "")
        engine = verdict.servable.build.engine if verdict.servable else None
        reason = registry.get_hold_reason(verdict) if is_contender(version, promotion) else None
        found.append(
            Standing(version.number, verdict.verdict, state, engine, reason or verdict.reason, verdict.vetted_at)
        )
    vetted = max((version.number for version in verdicts), default=-1)
    found += [Standing(number, "unvetted") for number in list(registry.sources())[:MOST] if number > vetted]
    return sorted(found, key=lambda standing: standing.number)[::-1]
