"""Writes an example's rows as an hour's input, and reads an hour's output."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

import lakestore
from lakestore import Entry, join


def write_hour(
    folder: str, make_rows: Callable[[int, int], pa.Table], first: int, rows: int, rows_per_file: int = 250_000
) -> None:
    """Parquet files, with the marker last, as Spark would leave them."""
    lakestore.make_dirs(folder)

    def write(start: int) -> None:
        with lakestore.open_write(join(folder, f"part-{start // rows_per_file:05d}.parquet")) as file:
            pq.write_table(make_rows(first + start, min(rows_per_file, rows - start)), file, use_dictionary=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(0, rows, rows_per_file)))
    lakestore.write_bytes(join(folder, "_SUCCESS"), b"")


def parts(folder: str) -> list[Entry]:
    return [entry for entry in lakestore.list_dir(folder) if entry.name.startswith("part-")]


def read_output(folder: str) -> pa.Table:
    tables = []
    for part in parts(folder):
        with lakestore.open_read(join(folder, part.name), part.size) as file:
            tables.append(pq.ParquetFile(file, pre_buffer=False).read(use_threads=False))
    return pa.concat_tables(tables)
