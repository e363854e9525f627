"""Lines of a CSV file that are not data: further headers and totals."""

import pytest

from lakestore import HourscoreError
from tests.inputs.text_files import read_csv


def write_rows(row_count, template="{0},1,2,500\n"):
    return "".join(template.format(index) for index in range(row_count))


@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize(
    "header",
    [
        "id,unused,a,b",
        "B,A,ID,Unused",
        "id,x,y,z",
        "key,f1,f2,f3",
        "f1,b,a,f2",
        "id,a,b",
        "id,a,b,unused,c",
        "id;a;b;unused",
        ",id,a,b",
    ],
)
def test_a_second_header_that_differs_is_named(tmp_path, header, row_count):
    second_rows = write_rows(5, ",".join(["{0}"] * (header.count(",") + 1)) + "\n")
    content = f"id,a,b,unused\n{write_rows(row_count)}{header}\n{second_rows}"
    with pytest.raises(HourscoreError, match=rf"line (1|{row_count + 2}) is a header, .* file of their own"):
        read_csv(tmp_path, content, ["id", "a"], 2)


@pytest.mark.parametrize(
    "content",
    [
        "question,answer\nwhy,because\nanswer,question\nso,how\n",
        "id,0,1\n7,0,1\n1,0,id\n0,1,8\n",
        'id,note,a\n1,"x\ny",2\n3\nid,a,note\n',
    ],
)
def test_a_second_header_is_found_whatever_the_columns_hold(tmp_path, content):
    with pytest.raises(HourscoreError, match=r"line [35] is a header"):
        read_csv(tmp_path, content, None)


def test_values_that_equal_column_names_are_data(tmp_path):
    result = read_csv(tmp_path, "id,a,b,c\nu1,x,y,1\nu2,b,a,2\nu3,a,b,NA\nu4,c,,\n", ["id"])
    assert result.get_text("id") == ["u1", "u2", "u3", "u4"]


def test_a_row_of_unreadable_values_is_not_a_header(tmp_path):
    result = read_csv(tmp_path, "id,a,b\nu1,1,2\nu2,1,2\nu3,1,2\nu4,oops,bad\n,EUR,kg\nu5,1,2\n", ["a"])
    assert result.get_numbers("a") == [1, 1, 1, None, None, 1]


def test_rows_above_the_header_are_not_skipped_as_a_title(tmp_path):
    with pytest.raises(HourscoreError, match="line 1 looks like a row, but is above the header"):
        read_csv(tmp_path, "1,2.5\n2,3.5\nid,a\n3,4.5\n", ["id"])


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("label", ["Total", "SUM", "Grand total:", "Total (1001 rows)"])
@pytest.mark.parametrize("template", ["{0};1,5;1\n", "u{0};1,5;1\n", "Anna;1,5;1\n"])
def test_a_total_row_with_the_sums_is_skipped(tmp_path, template, label, partitions):
    result = read_csv(tmp_path, f"id;a;b\n{write_rows(1001, template)}{label};1.501,5;1001\n", ["a"], partitions)
    assert (result.row_count, result.skipped_lines["total row"]) == (1001, 1)


@pytest.mark.parametrize("row", ["Total,,7", ",Total,7", "Average,,2", "North Total,,4", "Subtotal,x,4"])
def test_a_total_row_without_the_sums_is_rejected(tmp_path, row):
    result = read_csv(tmp_path, f"id,kind,a\n1,x,2\n2,y,2\n{row}\n3,z,2\n", ["id"])
    assert result.get_text("id") == ["1", "2", "3"]
    assert [reason.startswith("the row is labelled as a total") for reason in result.reasons] == [True]


@pytest.mark.parametrize(
    "content",
    [
        "kind,id,a\nnet,u1,1\ngross,u2,2\nTotal,u3,3\n",
        "kind,id,a\nnet,1,1\ntotal,2,2\nnet,3,3\ntotal,4,6\n",
        "id,kind,a\n1,net,1\n2,gross,2\n3,Total,3\n",
        "id,a\nAnna,1\nBob,2\nTotal Wine,3\n",
        "id,a\nsum-1,1\nsum-2,2\ntotal-3,3\n",
    ],
)
def test_a_row_that_only_mentions_a_total_is_data(tmp_path, content):
    assert len(read_csv(tmp_path, content, ["a"]).get_text("a")) == content.count("\n") - 1


@pytest.mark.parametrize("partitions", [1, 7])
@pytest.mark.parametrize(
    ("header", "template", "total"),
    [
        ("id;a;b", "{0};1,5;1\n", ";1.501,5;1001\n"),
        ("id;a;b", "u{0};1,5;1\n", ";1501,5;\n;;\n\n"),
        ("a;b;id", "1,5;1;{0}\n", "1501,5;1001;"),
        ("a;name;b", "1,5;Anna;1\n", "1501,5;;1001\n"),
    ],
)
def test_an_unlabelled_last_row_with_the_sums_is_skipped(tmp_path, header, template, total, partitions):
    result = read_csv(tmp_path, f"{header}\n{write_rows(1001, template)}{total}", ["a"], partitions)
    assert (result.get_numbers("a"), result.reasons) == ([1.5] * 1001, [])
    assert (result.line_count, result.skipped_lines["total row"]) == (1001, 1)


@pytest.mark.parametrize(
    "content",
    [
        "id,a,b\n1,1,1\n2,2,2\n3,3,3\n,6,7\n",
        "id,a,b\n1,1,1\n2,2,2\n3,3,3\n4,6,6\n",
        "id,kind,a,b\n1,x,1,1\n2,y,2,2\n3,x,3,3\n,y,6,6\n",
        "id,a\n1,1\n2,2\n,3\n",
        "id,a\n1,0\n2,0\n3,0\n4,0\n5,1\n,1\n",
        "id,a\n1,0.001\n2,0.0002\n3,0.0003\n4,0.0004\n,0.002\n",
    ],
)
def test_a_last_row_without_enough_evidence_of_a_total_is_data(tmp_path, content):
    assert len(read_csv(tmp_path, content, ["a"]).get_text("a")) == content.count("\n") - 1
