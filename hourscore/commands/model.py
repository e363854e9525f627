"""`hourscore model ...`"""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import lakestore
from hourscore import hours, printing
from hourscore.approval import awaiting_approval
from hourscore.commands import get_user_name
from hourscore.ledger import Ledger
from hourscore.ownership import check_owner
from hourscore.pipeline import Pipeline, load_pipeline
from lakestore import HourscoreError, UsageError
from model_registry.content import has_same_content
from model_registry.listing import list_versions
from model_registry.promotions import Promotion, read_promotions


def model_publish(arguments: Namespace) -> int:
    pipeline = _load_owner(arguments.file)
    version = pipeline.registry.publish(arguments.source)
    message = f"Published version {version}. The next new hour vets it, and uses it if it passes."
    result = {"version": version, "path": lakestore.join(pipeline.model.path, str(version))}
    printing.show(result, arguments.json, lambda _: message)
    return 0


def model_list(arguments: Namespace) -> int:
    pipeline = load_pipeline(arguments.file)
    waiting = awaiting_approval(pipeline)
    waiting_key = (waiting.version.number, waiting.version.checksum) if waiting else None
    evidence = {verdict.version.checksum: verdict.evidence for verdict in pipeline.registry.verdicts()}
    versions = [
        listed.model_dump()
        | {
            "waiting": listed.waiting or (listed.version, listed.checksum) == waiting_key,
            "evidence": evidence.get(listed.checksum or "", {}),
        }
        for listed in list_versions(pipeline.registry)
    ]
    printing.show(versions, arguments.json, _versions_text)
    return 0


def model_log(arguments: Namespace) -> int:
    printing.show(read_promotions(load_pipeline(arguments.file).state.path), arguments.json, _promotions_text)
    return 0


def model_promote(arguments: Namespace) -> int:
    registry = _load_owner(arguments.file).registry
    after, number = registry.last_promotion(), arguments.version
    version = registry.find_newest_good_version() if number is None else registry.passed(number)
    if version is None:
        raise HourscoreError("No version has passed vetting. See `hourscore model list`.")
    promotion = registry.promote(after, version, by=get_user_name(), reason=arguments.reason)
    printing.show(_taken(promotion), arguments.json, lambda each: f"Version {each.serving.number} now serves.")
    return 0


def model_rollback(arguments: Namespace) -> int:
    registry = _load_owner(arguments.file).registry
    if (after := registry.last_promotion()) is None:
        raise HourscoreError("No version serves yet, so there is nothing to roll back.")
    version = registry.before(after) if arguments.to is None else registry.passed(arguments.to)
    if has_same_content(registry.state, version, after.serving):
        raise UsageError(f"Version {version.number} is the serving one, or has its content.")
    promotion = registry.promote(
        after, version, by=get_user_name(), reason=arguments.reason, action="rollback", held=arguments.hold
    )
    result = _taken(promotion)
    revoked = registry.list_revoked_versions()
    affected = [hours.label(hour) for hour in Ledger(registry.state).hours_scored_by(revoked)]
    lines = [f"Version {version.number} now serves."]
    if affected:
        lines += ["A revoked version scored these hours:", *(f"  {hour}" for hour in affected)]
        lines.append(f"Score them again with: hourscore rescore {shlex.quote(arguments.file)}")
    printing.show(result.model_dump() | {"hours": affected}, arguments.json, lambda _: "\n".join(lines))
    return 0


def _load_owner(file: str) -> Pipeline:
    pipeline = load_pipeline(file)
    check_owner(pipeline)
    return pipeline


def _taken(promotion: Promotion | None) -> Promotion:
    if promotion is None:
        raise HourscoreError("The serving version changed at the same moment. See `hourscore model list`, and retry.")
    return promotion


def _versions_text(versions: Sequence[dict[str, Any]]) -> str:
    rows = [
        {
            "version": str(each["version"]),
            "verdict": each["verdict"],
            "state": next((state for state in ("serving", "revoked", "waiting") if each[state]), None),
            "engine": each["engine"],
            "measured": ", ".join(f"{name} {value:.4g}" for name, value in each["evidence"].items()) or None,
            "reason": each["reason"],
        }
        for each in versions
    ]
    return printing.table(rows) if rows else "There is no version yet. Add one with `hourscore model publish`."


def _promotions_text(promotions: Sequence[Promotion]) -> str:
    rows = [
        {
            "when": f"{each.at:%Y-%m-%dT%H:%M:%SZ}",
            "action": f"{each.action}{' and hold' if each.held else ''}",
            "serving": str(each.serving.number),
            "by": each.by,
            "why": each.reason,
        }
        for each in promotions
    ]
    return printing.table(rows) if rows else "No version has served yet."
