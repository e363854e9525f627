"""Chooses the decimal mark of each CSV column.

A value such as `1,5` has one reading, and `1,234` has two. Only the second kind depends on the choice. The first rows
decide, and a block that they cannot account for triggers a search of the whole file.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from model_registry import numerals
from model_registry.model import Misfit
from model_registry.numerals import OTHER_MARK, POINT_OR_NONE, UNKNOWN
from spark_jobs.reading.cells import DIGITS, match_byte
from spark_jobs.reading.dialect import Dialect, Shape

AMBIGUOUS = {".": "ambiguous point", ",": "ambiguous comma"}
_CONVENTIONS = {";": ",", ",": "."}
"""The decimal mark that usually goes with a separator."""

type Evidence = dict[str, str]
"""An example of each spelling in a column, keyed by its only decimal mark or by a value of `AMBIGUOUS`."""


class DecimalMarks:
    def __init__(
        self,
        location: str,
        dialect: Dialect,
        positions: Collection[int],
        feature_positions: Collection[int],
        iter_data: Callable[[], Iterator[pa.RecordBatch]],
    ) -> None:
        """`positions` are the columns that are read, and `feature_positions` those that only the model needs."""
        self._location, self._dialect, self._iter_data = location, dialect, iter_data
        self._feature_positions = feature_positions
        self._head_marks = functools.cache(lambda position: numerals.find_marks(dialect.sample[position]))
        self._marks = {position: self._choose_from_head(position) for position in positions}
        self._evidence: dict[int, Evidence] = {}

    def build_metadata(self, batch: pa.RecordBatch) -> dict[int, dict[bytes, str]]:
        """Return each column's field metadata for this batch, which has all the file's columns."""
        pending = [position for position in self._marks if position not in self._evidence]
        if doubtful := [position for position in pending if _is_doubtful(batch[position], self._marks[position])]:
            self._evidence |= {position: {} for position in doubtful}
            for data in self._iter_data():
                for position in doubtful:
                    self._evidence[position] = _collect_evidence(data[position]) | self._evidence[position]
        return {position: self._resolve(position, self._evidence.get(position, {})) for position in self._marks}

    def _choose_from_head(self, position: int) -> str:
        if marks := self._head_marks(position):
            return min(marks) if len(marks) == 1 else UNKNOWN
        return self._default_mark

    @functools.cached_property
    def _default_mark(self) -> str:
        """For a column without evidence. Any numeric column can rule a mark out, but only a feature confirms it."""
        numeric = [position for position, shape in enumerate(self._dialect.shapes) if shape is Shape.NUMBER]
        all_marks = set[str]().union(*map(self._head_marks, numeric))
        feature_marks = set[str]().union(*map(self._head_marks, set(numeric).intersection(self._feature_positions)))
        convention = _CONVENTIONS.get(self._dialect.separator, UNKNOWN)
        if all_marks == feature_marks == {convention}:
            return convention
        return UNKNOWN if "," in (convention, *all_marks) else POINT_OR_NONE

    def _resolve(self, position: int, evidence: Evidence) -> dict[bytes, str]:
        mark, name = self._marks[position], self._dialect.names[position]
        if not evidence:
            return {numerals.MARK: mark}
        shown = [shown_mark for shown_mark in OTHER_MARK if shown_mark in evidence]
        # Other blocks and other splits have read these spellings under `mark`, without a search.
        trusted = {UNKNOWN: "", POINT_OR_NONE: "."}.get(mark, ".,")
        assumed = [evidence[AMBIGUOUS[character]] for character in trusted if AMBIGUOUS[character] in evidence]
        unresolved = [evidence[key] for key in AMBIGUOUS.values() if key in evidence and evidence[key] not in assumed]
        if assumed and (contradiction := evidence.get(OTHER_MARK[mark or "."])):
            error = (
                f"Column {name!r} holds {contradiction} after rows that suggest the other decimal mark, "
                f"so {assumed[0]} has two readings. {numerals.REMEDY}"
            )
        elif len(shown) == 1:
            return {numerals.MARK: shown[0]}
        elif unresolved:
            error = numerals.describe_ambiguity(name, unresolved[0])
        else:
            return {numerals.MARK: UNKNOWN}
        return {numerals.MARK: UNKNOWN, numerals.MARK_ERROR: f"In {self._location}: {error}"}


def record_marks(found: dict[str, set[str]], batch: pa.RecordBatch, columns: Iterable[str]) -> None:
    """Add to `found`, for `check_marks`, the mark of each CSV column and whether the mark decided any value."""
    for name in columns:
        mark = (batch.field(name).metadata or {}).get(numerals.MARK, UNKNOWN.encode()).decode()
        if mark == UNKNOWN:
            continue
        facts, applied_mark = found.setdefault(name, set()), mark or "."
        if mark:
            facts.add(mark)
        if not facts >= {applied_mark, "ambiguous"} and _has_ambiguous(batch[name], UNKNOWN):
            facts |= {applied_mark, "ambiguous"}


def check_marks(found_by_split: Iterable[Mapping[str, Collection[str]]], input_name: str) -> None:
    """Raise if the hour's files differ in a column's decimal mark, and the column has values with two readings."""
    merged: dict[str, set[str]] = {}
    for found in found_by_split:
        for name, facts in found.items():
            merged.setdefault(name, set()).update(facts)
    for name, facts in merged.items():
        if facts >= {".", ",", "ambiguous"}:
            raise Misfit(
                f"The files in {input_name} differ in the decimal mark of column {name!r}, and it holds values such "
                f"as 1.234 or 1,234 that have two readings. Write all files with one mark. {numerals.REMEDY}"
            )


def _is_doubtful(values: pa.Array, mark: str) -> bool:
    """Whether any value contradicts `mark`, or has two readings under it."""
    if mark == UNKNOWN:
        return _has_ambiguous(values, mark)
    if not numerals.contains_bytes(values, OTHER_MARK[mark or "."].encode()):
        return False
    if mark == POINT_OR_NONE and _has_ambiguous(values, mark):
        return True
    values = values.filter(match_byte(values, 0, DIGITS + b"+-., \t\xe2"))
    unreadable = values.filter(pc.invert(numerals.match_numbers(values, mark or ".")))
    return numerals.match_numbers(unreadable, OTHER_MARK[mark or "."]).true_count > 0


def _has_ambiguous(values: pa.Array, mark: str) -> bool:
    is_candidate = match_byte(values, -4, b".,")
    if numerals.contains_bytes(values, b" "):
        is_candidate = is_candidate | match_byte(values, -1, b" ")
    return bool(is_candidate.any()) and len(numerals.select_ambiguous(values.filter(is_candidate), mark)) > 0


def _collect_evidence(values: pa.Array) -> Evidence:
    matches = {mark: numerals.match_numbers(values, mark) for mark in OTHER_MARK}
    ambiguous = numerals.select_ambiguous(values, UNKNOWN)
    examples = {}
    for mark, other in OTHER_MARK.items():
        examples[mark] = values.filter(pc.and_not(matches[mark], matches[other]))
        examples[AMBIGUOUS[mark]] = ambiguous.filter(pc.match_substring(ambiguous, mark))
    return {key: found[0].as_py() for key, found in examples.items() if len(found)}
