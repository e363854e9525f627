"""Sends each finding once, however many runs come upon it, by a marker under `alerts/` in the state folder."""

import contextlib
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import lakestore
from hourscore import hours
from hourscore.operations.alerts import Alert, Finding, compose
from hourscore.pipeline import Pipeline
from lakestore import join
from lakestore.documents import Document

SENDING_TAKES = timedelta(minutes=10)
"""A claim older than this was left by a sender that died."""
_SENT, _SENDING = ".json", ".sending"


class _Marker(Document):
    text: str


@dataclass(frozen=True)
class Outbox:
    pipeline: Pipeline

    def send(self, findings: Iterable[Finding], deliver: Callable[[Alert], bool]) -> bool:
        """One alert for each kind. Whether all were delivered; those that were not are sent again the next time."""
        wanted = [finding for finding in findings if finding.kind in self.pipeline.alerts.kinds]
        if not wanted:
            return True
        lakestore.make_dirs(self._folder)
        self._remove(_SENDING, before=hours.now() - SENDING_TAKES)
        sent = {join(self._folder, entry.name) for entry in lakestore.list_dir(self._folder)}
        new = sorted((each for each in wanted if self._marker(each, _SENT) not in sent), key=lambda each: each.kind)
        delivered = [self._send(list(group), deliver) for _, group in itertools.groupby(new, lambda each: each.kind)]
        return all(delivered)

    def forget(self, before: datetime) -> None:
        self._remove(_SENT, before)

    def _send(self, findings: list[Finding], deliver: Callable[[Alert], bool]) -> bool:
        claimed = [each for each in findings if _Marker(text=each.text).create_if_absent(self._marker(each, _SENDING))]
        try:
            # A rival may have claimed it, sent it and let go since the listing.
            unsent = [each for each in claimed if not lakestore.exists(self._marker(each, _SENT))]
            if unsent and not deliver(compose(self.pipeline.name, unsent)):
                return False
            for each in unsent:
                with contextlib.suppress(FileNotFoundError):
                    lakestore.rename_if_absent(self._marker(each, _SENDING), self._marker(each, _SENT))
            return True
        finally:
            for each in claimed:
                lakestore.remove(self._marker(each, _SENDING))

    def _remove(self, suffix: str, before: datetime) -> None:
        for entry in lakestore.list_dir(self._folder):
            if entry.name.endswith(suffix) and entry.modified_ns < before.timestamp() * 1e9:
                lakestore.remove(join(self._folder, entry.name))

    @property
    def _folder(self) -> str:
        return join(self.pipeline.state.path, "alerts")

    def _marker(self, finding: Finding, suffix: str) -> str:
        return join(self._folder, f"{finding.kind}-{finding.key}{suffix}")
