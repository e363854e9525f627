"""What an hour's record says of its scores and features."""

import numpy as np
import pyarrow as pa
import pytest


def normal_rows(seed, a_mean=0.0):
    a, b = np.random.default_rng(seed).standard_normal((2, 60_000), np.float32)
    # Sorted, so that a sample of first rows, or of one split, would be far off.
    return pa.table(
        {"id": range(len(a)), "a": np.sort(a) + a_mean, "b": pa.array(3 * b, mask=np.arange(len(b)) % 5 == 0)}
    )


def test_the_record_has_the_distribution_the_fills_and_the_drift(serving):
    serving.configure(spark={"partitions": 3}, model={"fill": {"b": 0}})
    for hour, a_mean in ((10, 0), (11, 0), (12, 2)):
        serving.write_hour(hour, normal_rows(hour, a_mean), row_group_size=5000)
    first, same, moved = (serving.run(hour) for hour in (10, 11, 12))

    scores = serving.read(10)["score"].to_numpy()
    assert (first.scores["score"].mean, first.scores["score"].std) == pytest.approx(
        (scores.mean(), scores.std()), abs=0.1
    )
    assert first.scores["score"].deciles[1:-1] == pytest.approx(np.quantile(scores, np.arange(1, 10) / 10), abs=0.2)
    b = first.features["b"]
    assert (b.mean, b.std, b.missing) == pytest.approx((0, 3, 0.2), rel=0.1, abs=0.15)
    assert first.fills == {"b": 12_000}
    assert first.drift == {}
    assert same.drift == pytest.approx({"a": 0, "b": 0, "score": 0}, abs=0.1)
    assert moved.drift == pytest.approx({"a": 2, "b": 0, "score": 4 / scores.std()}, abs=0.1)
