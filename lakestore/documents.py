"""Typed values that are read from settings or stored as JSON."""

import contextlib
import functools
import hashlib
import json
import logging
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lakestore import files
from lakestore.errors import DamagedDocumentError, HourscoreError


class Value(BaseModel):
    """Frozen, and strict about unknown keys. Validators are built on first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())


class Document(Value):
    """A value in a file of its own. `format` rises only when an older release could misread the file."""

    model_config = ConfigDict(extra="ignore")

    format: int = 1

    @classmethod
    def read(cls, location: str) -> Self:
        content = files.read_bytes(location)
        try:
            document = cls.model_validate_json(content, extra="ignore")
        except ValidationError as error:
            # A newer format may fail validation too, and must not be mistaken for damage.
            with contextlib.suppress(ValidationError):
                cls._check_format(Document.model_validate_json(content), location)
            raise DamagedDocumentError(location) from error
        cls._check_format(document, location)
        return document

    @classmethod
    def _check_format(cls, document: Document, location: str) -> None:
        if document.format > cls.model_fields["format"].default:
            raise HourscoreError(f"{location} has format {document.format}. Upgrade hourscore to read it.")

    @classmethod
    def read_if_intact(cls, location: str) -> Self | None:
        """Return None if the file is missing or damaged. Damage is logged."""
        try:
            return cls.read_if_present(location)
        except DamagedDocumentError as error:
            _log_once(f"{error} It is ignored.")
            return None

    @classmethod
    def read_if_present(cls, location: str) -> Self | None:
        try:
            return cls.read(location)
        except FileNotFoundError:
            return None

    def write(self, location: str) -> None:
        files.write_bytes(location, self.model_dump_json().encode())

    def create_if_absent(self, location: str) -> bool:
        return files.create_if_absent(location, self.model_dump_json().encode())

    def create_or_repair(self, location: str) -> None:
        """Create the file, or replace it if it is damaged. An intact file is kept."""
        if not self.create_if_absent(location) and self.read_if_intact(location) is None:
            self.write(location)


@functools.cache
def _log_once(message: str) -> None:
    logging.getLogger("hourscore").warning("%s", message)


def digest(value: object) -> str:
    """A stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
