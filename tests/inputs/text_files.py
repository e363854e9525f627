"""Reads a text file as the workers would, and keeps what the reader rejects and skips."""

from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from hourscore.inputs import list_path
from model_registry.numerals import as_numerals
from model_registry.savedmodel.values import convert
from spark_jobs.planning import plan_splits
from spark_jobs.reading import direct


@dataclass
class ReadResult:
    batches: list[pa.RecordBatch] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    line_count: int = 0
    skipped_lines: Counter = field(default_factory=Counter)

    @property
    def row_count(self):
        return sum(batch.num_rows for batch in self.batches) + len(self.reasons)

    def get_text(self, column):
        return [value for batch in self.batches for value in batch[column].to_pylist()]

    def get_numbers(self, column):
        """Return what a model receives. None stands for a value that rejects its row."""
        numbers = []
        for batch in self.batches:
            values, problems = convert(as_numerals(batch.field(column), batch[column]), "float64", column)
            numbers += [
                None if any(mask[index] for _, mask in problems) else value for index, value in enumerate(values)
            ]
        return numbers


def read_file(path, columns, partitions=1, **settings):
    hour, result = list_path(str(path), None, None).model_copy(update=settings), ReadResult()
    for split in plan_splits(hour.files, slots=1, model_s_per_byte=0, partitions=partitions).splits:
        for piece in split.pieces:
            for rows in direct.read_piece(hour, piece, split, columns, 9):
                if rows.unreadable is not None:
                    result.reasons += rows.unreadable.to_pylist()
                elif rows.batch.num_rows:
                    result.batches.append(rows.batch)
                result.line_count += rows.line_count
                result.skipped_lines.update(rows.skipped_lines)
    return result


def read_csv(directory, content, columns, partitions=1, **settings):
    (file := directory / "rows.csv").write_text(content, newline="")
    return read_file(file, columns, partitions, **settings)
