"""Every line of a text file belongs to a row or to a counted skip, under any split plan."""

import gzip
import json
import random

import pytest

from spark_jobs.reading import delimited, json_lines, text
from tests.inputs.text_files import read_csv, read_file

LINE_ENDINGS = ("\n", "\r\n", "\r")


def generate_csv(rng):
    """Return the records, and how many of them are rows."""
    records = [*rng.choice([[], ["Export"], ["", "Export", ",,"]]), "id,note,a"]
    row_count = 0
    for index in range(rng.randrange(30)):
        note = "".join(rng.choices(["x", '""', ",", *LINE_ENDINGS], k=rng.randrange(5)))
        rows = [f"{index},x,1", f'{index},"{note}",2', f'{index},"x{note}"', "Total,,-1"]
        record = rng.choices([*rows, "", " ", ",,", "id,note,a"], [9, 9, 1, 1, 1, 1, 1, 1])[0]
        records.append(record)
        row_count += record in rows
    return records, row_count


def generate_json_lines(rng):
    row = json.dumps({"id": 1, "note": "x\n\u2028"}, ensure_ascii=False)
    records = rng.choices([row, f"[{row}, {row}]", "[]", "", " "], [9, 1, 1, 2, 1], k=rng.randrange(1, 30))
    return records, "".join(records).count("{")


@pytest.mark.parametrize(("suffix", "generate"), [("csv", generate_csv), ("jsonl", generate_json_lines)])
def test_rows_and_skips_add_up_to_the_physical_lines(tmp_path, monkeypatch, suffix, generate):
    for seed in range(100):
        rng = random.Random(seed)
        records, row_count = generate(rng)
        endings = rng.choice([LINE_ENDINGS, *zip(LINE_ENDINGS)])
        content = "".join(record + rng.choice(endings) for record in records)
        data = (rng.choice(["", "\ufeff"]) + rng.choice([content, content.rstrip("\r\n") or "\n"])).encode()
        is_compressed = rng.random() < 0.2
        file = tmp_path / f"{seed}.{suffix}{'.gz' * is_compressed}"
        file.write_bytes(gzip.compress(data) if is_compressed else data)
        for module, name in ((delimited, "BLOCK_BYTES"), (json_lines, "BLOCK_BYTES"), (text, "BUFFER_BYTES")):
            monkeypatch.setattr(module, name, rng.choice([7, 64, 1 << 16]))

        result = read_file(file, ["id"], rng.randint(1, 9))

        assert result.row_count == row_count, seed
        assert result.line_count + result.skipped_lines.total() == len(data.splitlines()), seed
        assert text.count_lines(str(file), file.stat().st_size) == len(data.splitlines()), seed


@pytest.mark.parametrize("partitions", [1, 4])
def test_skipped_lines_are_counted_by_cause(tmp_path, partitions):
    content = 'Export\n\nid,note,a\n1,"x\ny",2\n\nid,note,a\n2,,3\n3,"x\ny"\n,,\nTotal,,5\n'
    result = read_csv(tmp_path, content, ["id"], partitions)
    assert result.skipped_lines == {"title": 2, "header": 1, "blank": 2, "repeated header": 1, "total row": 1}
    assert (result.row_count, result.line_count) == (3, 5)
