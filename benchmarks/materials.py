"""Models and inputs, made once in a folder that later runs reuse. `python -m` on it exports one model."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import lakestore
from benchmarks.harness import HOUR, HOURLY, timed
from benchmarks.models import MODELS, Model

_BLOCK_ROWS = 12_500
Writer = Callable[[pa.Table, Any], None]


def write_parquet(table: pa.Table, file: Any, **options: Any) -> None:
    """As Spark writes it: its dictionaries give way to plain values where nearly all are distinct."""
    repeating = [
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        for field in table.schema
        if pa.types.is_list(field.type) or pa.types.is_string(field.type)
    ]
    pq.write_table(table, file, use_dictionary=repeating, **options)


def even_sizes(rows: int, files: int) -> list[int]:
    return [(rows + file) // files for file in range(files)]


@dataclass(frozen=True)
class Materials:
    folder: Path
    data: str
    """Where inputs and outputs lie: the folder, or a place on HDFS."""

    def model(self, model: Model) -> Path:
        target = self.folder / "models" / model.name
        if not target.exists():
            print(f"Exporting the model {model.name}.", flush=True)
            timed([sys.executable, "-m", __name__, model.name, f"{target}.partial"])
            os.rename(f"{target}.partial", target)
        return target

    def rows(self, model: Model, rows: int) -> str:
        """Parquet files of the model's first rows, which every core has an even share of."""
        step = 2 * os.cpu_count()
        files = -(-rows // (model.rows_per_file * step)) * step
        return self.files(f"{model.name}-{rows}", model, even_sizes(rows, files))

    def files(
        self, name: str, model: Model, sizes: Sequence[int], write: Writer = write_parquet, suffix: str = "parquet"
    ) -> str:
        folder = lakestore.join(self.data, "inputs", name, HOURLY.format(hour=HOUR))
        marker = lakestore.join(folder, "_SUCCESS")
        if not lakestore.exists(marker):
            lakestore.make_dirs(folder)
            first = 0
            for number, size in enumerate(sizes):
                with lakestore.open_write(lakestore.join(folder, f"part-{number:05d}.{suffix}")) as file:
                    write(_slice(model.name, first, size), file)
                first += size
            lakestore.write_bytes(marker, b"")
        return folder


def _slice(model: str, first: int, rows: int) -> pa.Table:
    """Rows are made in fixed blocks, so that a key has the same row in inputs of every size."""
    skipped = first % _BLOCK_ROWS
    blocks = [_block(model, start) for start in range(first - skipped, first + rows, _BLOCK_ROWS)]
    return pa.concat_tables(blocks).slice(skipped, rows)


@functools.lru_cache(maxsize=1)
def _block(model: str, first: int) -> pa.Table:
    return MODELS[model].make_rows(first, _BLOCK_ROWS)


if __name__ == "__main__":
    import keras

    keras.utils.set_random_seed(0)
    MODELS[sys.argv[1]].export(Path(sys.argv[2]))
