"""`approve = "manual"`: which version awaits a person, and what it may do until then."""

from hourscore import publishing
from hourscore.attempt import Attempt, Final
from hourscore.pipeline import Pipeline
from model_registry.promotions import is_contender
from model_registry.verdicts import Verdict, Version


def awaiting_approval(pipeline: Pipeline) -> Verdict | None:
    """The newest version that has passed, where a person promotes."""
    if pipeline.vetting.approve != "manual":
        return None
    after = pipeline.registry.last_promotion()
    passed = [
        verdict for verdict in pipeline.registry.verdicts() if verdict.servable and is_contender(verdict.version, after)
    ]
    newer = [verdict for verdict in passed if not pipeline.registry.find_revoked(verdict.version, after)]
    return max(newer, key=lambda verdict: (verdict.version.number, verdict.vetted_at), default=None)


def check_may_replace(attempt: Attempt, version: Version, published: publishing.Manifest | None) -> None:
    """Raise if a version that awaits approval would replace another version's output without `--force`."""
    if published is None or published.version == version or not lacks_approval(attempt.pipeline, version):
        return
    if not attempt.record.forced:
        raise Final(
            f"{describe_approval(version)} Until then, only --force lets it replace the scores of version "
            f"{published.model_version}."
        )
    attempt.note(
        f"Version {version.number} awaits approval, and was forced to replace the scores of version "
        f"{published.model_version} by {attempt.record.user or 'an unknown user'}."
    )


def lacks_approval(pipeline: Pipeline, version: Version) -> bool:
    return pipeline.vetting.approve == "manual" and not pipeline.registry.has_served(version)


def describe_approval(version: Version) -> str:
    return f"Version {version.number} waits for approval: `hourscore model promote FILE {version.number}`."
