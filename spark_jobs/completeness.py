"""Verifies that a scored hour holds every input row exactly once, without trusting the tasks' own counts."""

from collections import defaultdict
from collections.abc import Iterable

from lakestore import HourscoreError
from spark_jobs.spec import ByteRange, Input, InputFile, Scored


class IncompleteOutputError(HourscoreError):
    """The scored rows do not account for the input."""


def check_completeness(input_snapshot: Input, scored: Scored) -> None:
    """Raise `IncompleteOutputError` unless the splits cover the input and every count matches."""
    tally, source = scored.tally, scored.source_count
    if input_snapshot.reader == "splits":
        _check_coverage(input_snapshot.files, tally.byte_ranges)
    if source.unit == "rows" and tally.rows_in != source.count:
        raise IncompleteOutputError(f"Row count mismatch: the input has {source.count} rows, rows_in={tally.rows_in}.")
    skipped_count = sum(tally.skipped_lines.values())
    if source.unit == "lines" and tally.line_count + skipped_count != source.count:
        raise IncompleteOutputError(
            f"Line count mismatch: the input has {source.count} lines, but the rows occupy {tally.line_count} and "
            f"{skipped_count} were skipped."
        )
    if tally.rows_in != tally.rows_scored + tally.rows_rejected:
        raise IncompleteOutputError(
            f"Row count mismatch: rows_in={tally.rows_in}, rows_scored={tally.rows_scored}, "
            f"rows_rejected={tally.rows_rejected}."
        )


def _check_coverage(files: Iterable[InputFile], byte_ranges: Iterable[ByteRange]) -> None:
    ranges_by_file = defaultdict(list)
    for name, start, end in sorted(byte_ranges):
        ranges_by_file[name].append((start, end))
    for file in files:
        offset = 0
        for start, end in [*ranges_by_file.pop(file.name, []), (file.size, file.size)]:
            if start > offset:
                raise IncompleteOutputError(f"No split covers bytes {offset} to {start} of {file.name}.")
            if start < offset:
                raise IncompleteOutputError(f"The splits overlap at bytes {start} to {offset} of {file.name}.")
            offset = end
    if ranges_by_file:
        raise IncompleteOutputError(f"A split covers {min(ranges_by_file)}, which is not part of the input.")
