"""Every version that the registry knows of, with its verdict. Listing changes nothing."""

from datetime import UTC, datetime
from typing import Literal

from lakestore.documents import Value
from model_registry.promotions import is_contender
from model_registry.registry import Registry
from model_registry.sources import Source


class Listed(Value):
    version: int
    verdict: Literal["passed", "refused", "inconclusive", "unvetted"]
    serving: bool = False
    revoked: bool = False
    waiting: bool = False
    """Whether it passed, and serves once a person promotes it."""
    engine: str | None = None
    reason: str | None = None
    checksum: str | None = None
    vetted_at: datetime | None = None


def list_versions(registry: Registry) -> list[Listed]:
    """Oldest first. A number appears once for each set of files that it has had."""
    promotion = registry.last_promotion()
    verdicts = {verdict.version: verdict for verdict in registry.verdicts()}
    listed = []
    for version, verdict in verdicts.items():
        build = verdict.servable.build if verdict.servable else None
        hold_reason = registry.get_hold_reason(verdict) if is_contender(version, promotion) else None
        listed.append(
            Listed(
                version=version.number,
                verdict=verdict.verdict,
                serving=promotion is not None and version == promotion.serving,
                revoked=registry.find_revoked(version, promotion) is not None,
                waiting=hold_reason is not None,
                engine=build.engine if build else None,
                reason=hold_reason or (build.details.get("note") if build else verdict.reason),
                checksum=version.checksum,
                vetted_at=verdict.vetted_at,
            )
        )
    for number, location in registry.sources().items():
        source = Source.read(location)
        if source.over_limit:
            listed.append(Listed(version=number, verdict="refused", reason=source.over_limit))
        elif (sealed := registry.sealed_version(number, source)) in verdicts:
            continue
        elif revoked := sealed and registry.find_revoked(sealed, promotion):
            reason = f"It has the content of the revoked version {revoked.number}."
            listed.append(Listed(version=number, verdict="unvetted", revoked=True, reason=reason))
        else:
            waiting = source.waiting_for(registry.settings, datetime.now(UTC))
            listed.append(Listed(version=number, verdict="unvetted", reason=waiting and f"Not ready: {waiting}."))
    return sorted(listed, key=lambda each: each.version)
