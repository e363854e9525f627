from hypothesis import given
from hypothesis import strategies as st

from spark_jobs.planning import plan_splits, row_at
from spark_jobs.spec import InputFile

row_groups = st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 10**9)), max_size=6)
hours = st.lists(st.tuples(st.integers(1, 10**9), row_groups), max_size=8)


def row_ranges(plan, groups):
    for split in plan.splits:
        for piece in split.pieces:
            yield piece.name, [row_at(at, piece.size, groups[piece.name], split) for at in (piece.start, piece.end)]


@given(hours, st.integers(1, 16), st.sampled_from([0, 1e-9, 1e-6]), st.none() | st.integers(1, 40))
def test_splits_cover_each_row_once(files, slots, model_s_per_byte, partitions):
    groups = {str(index): own for index, (_, own) in enumerate(files)}
    listing = [InputFile(str(index), size, 0) for index, (size, _) in enumerate(files)]
    plan = plan_splits(listing, slots=slots, model_s_per_byte=model_s_per_byte, partitions=partitions)
    reached = dict.fromkeys(groups, 0)
    for name, (start, end) in row_ranges(plan, groups):
        assert reached[name] == start <= end
        reached[name] = end
    assert reached == {name: sum(rows for rows, _ in own) for name, own in groups.items()}
    assert partitions in (None, len(plan.splits))


def test_one_huge_row_group_is_shared_between_the_cores():
    plan = plan_splits([InputFile("huge", 10**9, 0)], slots=2, model_s_per_byte=1e-8)
    ranges = [tuple(rows) for _, rows in row_ranges(plan, {"huge": [(3_000_000, 10**9)]}) if rows[0] < rows[1]]
    assert ranges == [(0, 1_500_000), (1_500_000, 3_000_000)]


def test_small_files_share_splits():
    plan = plan_splits([InputFile(str(index), 80_000, 0) for index in range(10_000)], slots=2, model_s_per_byte=1e-8)
    assert len(plan.splits) <= 16
