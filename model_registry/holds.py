"""Why a version that passed validation still lacks the evidence to serve on its own."""

from model_registry.language.checkpoint import is_checkpoint
from model_registry.promotions import Promotion
from model_registry.sealing import find_seal, is_copy_confirmed, read_leftover_files
from model_registry.verdicts import Verdict, Version

_OPTIONAL_FILES = {"inputs.json"}
"""A SavedModel loads without these, and then falls back to the pipeline's settings."""


def find_hold_reason(state: str, verdict: Verdict, promotion: Promotion | None) -> str | None:
    """Return the missing evidence with its remedy, or None."""
    promote = f"`hourscore model promote FILE {verdict.version.number}`"
    serving = promotion.serving if promotion else None
    if revoked := get_revoked_match(verdict, promotion):
        return (
            f"It gives the scores of the revoked version {revoked.number} on every sampled row, so it may be another "
            f"export of that model. If it is a corrected one, run {promote}."
        )
    if verdict.skipped_gates:
        return f"It could not be compared with the serving version, which does not load. To serve it, run {promote}."
    if is_copy_confirmed(state, verdict.version.checksum) or not (doubt := _find_copy_doubt(state, verdict, serving)):
        return None
    return (
        f"Nothing confirms that its copy is complete: {doubt}. If it is, run {promote}. To add versions without that "
        "step, use `hourscore model publish` or set model.ready_file."
    )


def get_revoked_match(verdict: Verdict, promotion: Promotion | None) -> Version | None:
    """Return the version whose scores it matched in validation, if `promotion` still lists that one as revoked."""
    return verdict.revoked_match if promotion and verdict.revoked_match in promotion.revoked else None


def describe_hold(version: Version, reason: str) -> str:
    return f"Version {version.number} passed vetting, but does not serve. {reason}"


def _find_copy_doubt(state: str, verdict: Verdict, serving: Version | None) -> str | None:
    names = _list_files(state, verdict.version)
    if is_checkpoint(names):
        return "a checkpoint has no list of its files, and loads without its prompt, chat template or end tokens"
    if unverified := verdict.servable and verdict.servable.build.unverified_files:
        return f"no checksum or size in the model verifies {', '.join(unverified[:3])}"
    # fingerprint.pb ties the graph to its checkpoint, but nothing ties either to the other files.
    covered_prefixes = ("saved_model.pb", "variables/") if "fingerprint.pb" in names else ()
    leftover = read_leftover_files(state, verdict.version.checksum)
    if name := next((name for name in leftover if not name.startswith(covered_prefixes)), None):
        return f"its directory was overwritten, but {name} is still that of the earlier model"
    if serving and (missing := _OPTIONAL_FILES & _list_files(state, serving) - names):
        return f"it lacks the {min(missing)} that version {serving.number} has"
    return None


def _list_files(state: str, version: Version) -> set[str]:
    sealed = find_seal(state, version.checksum)
    return set(sealed.files) if sealed else set()
