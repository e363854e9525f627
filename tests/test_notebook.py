import numpy as np
import pytest

import hourscore
from lakestore import HourscoreError, UsageError
from tests import models


def test_a_dataframe_gets_tensorflows_scores_and_keeps_its_rejected_rows(spark, saved):
    frame = spark.range(50, numPartitions=2).selectExpr("id", "if(id = 7, null, id / 3) as `x.1`", "id % 5 as B")
    result = hourscore.score(frame, saved("linear", 2.0), inputs={"a": "x.1"}).orderBy("id").toArrow()
    ids = np.delete(np.arange(50), 7)
    expected = models.signature(saved("linear", 2.0))(a=np.float32(ids / 3), b=np.float32(ids % 5))["score"]
    assert result.schema.names == ["id", "x.1", "B", "score", "rejected_reason"]
    np.testing.assert_allclose(result["score"].drop_null(), expected, rtol=1e-6)
    assert result.slice(7, 1).select(["score", "rejected_reason"]).to_pylist() == [
        {"score": None, "rejected_reason": "column 'x.1' is null"}
    ]


def test_columns_that_cross_as_one_array_come_back_as_they_were(spark, saved):
    numbers = ["id as a", "nullif(id, 2) + 9007199254740993 as big", "float(id) as b"]
    frame = spark.range(5).selectExpr(*numbers, "float(nullif(id, 3)) as f", "tinyint(id) as t", "string(id) as s")
    result = hourscore.score(frame, saved("linear", 2.0)).orderBy("a")
    assert (result.dtypes[:-2], result.select(frame.columns).collect()) == (frame.dtypes, frame.collect())
    assert [row.score for row in result.collect()] == [0, 3, 6, 9, 12]


def test_mistakes_are_named(spark, saved):
    frame = spark.range(5).selectExpr("id as a", "id as b", "0 as score")
    with pytest.raises(UsageError, match=r"Unknown key 'input'\. Nearest: 'inputs'"):
        hourscore.score(frame, saved("linear", 2.0), input={})
    with pytest.raises(UsageError, match="two columns called 'score'"):
        hourscore.score(frame, saved("linear", 2.0))
    with pytest.raises(HourscoreError, match="depends on its batch"):
        hourscore.score(frame, saved("centred"), keep=["a"])


def test_the_udf_works_in_sql_by_name_or_by_position(spark, saved):
    spark.udf.register("risk", hourscore.predict_udf(saved("linear", 2.0)))
    spark.range(5).selectExpr("id", "nullif(id, 3) as a", "10 as B").createOrReplaceTempView("users")
    query = "SELECT risk(struct(B, id, a)).score, risk(a, B).score, risk(a, B).rejected_reason FROM users ORDER BY id"
    expected = [(2.0 * a + 10,) * 2 + (None,) if a != 3 else (None, None, "column 'a' is null") for a in range(5)]
    assert spark.sql(query).collect() == expected
    in_array = spark.sql("SELECT risk(array(a, B)).score FROM users ORDER BY id").collect()
    assert in_array == [row[:1] for row in expected]
    for wrong in ("a", "array(a, B, id)"):
        with pytest.raises(Exception, match="takes one struct with the columns"):
            spark.sql(f"SELECT risk({wrong}) FROM users").collect()


def test_chained_calls_share_one_rejected_reason(spark, saved):
    frame = spark.range(4).selectExpr("id", "nullif(id, 1) as a", "10 as b", "nullif(id, 2) as c")
    first = hourscore.score(frame, saved("linear", 2.0))
    inputs = {"a": "score", "b": "c"}
    with pytest.raises(UsageError, match=r"two columns called 'score'.* rename=\{'score': "):
        hourscore.score(first, saved("linear", 3.0), inputs=inputs)
    second = hourscore.score(first, saved("linear", 3.0), inputs=inputs, rename={"score": "final"})
    assert second.columns == ["id", "a", "b", "c", "score", "final", "rejected_reason"]
    assert second.orderBy("id").select("score", "final", "rejected_reason").collect() == [
        (10, 30, None),
        (None, None, "column 'a' is null"),
        (14, None, "column 'c' is null"),
        (16, 51, None),
    ]


def test_a_pandas_frame_is_named_with_a_remedy_that_works(spark, saved):
    import pandas as pd

    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    with pytest.raises(UsageError, match=r"df must be a PySpark DataFrame, not pandas\..* spark.createDataFrame\(df\)"):
        hourscore.score(frame, saved("linear", 2.0))
    with pytest.raises(UsageError, match=r"spark.createDataFrame\(sample\)"):
        hourscore.predict_udf(saved("linear", 2.0), sample=frame)
    assert hourscore.score(spark.createDataFrame(frame), saved("linear", 2.0)).toPandas()["score"].tolist() == [5, 8]


def test_a_dataframe_on_which_every_row_fails_does_not_decide_for_the_next(spark, saved):
    with pytest.raises(HourscoreError, match="scores none of the sampled rows"):
        hourscore.score(spark.sql("SELECT -13 AS a, 1 AS b"), saved("linear", 5.0))
    assert hourscore.score(spark.sql("SELECT 1 AS a, 1 AS b"), saved("linear", 5.0)).first().score == 6


def test_a_null_ml_vector_rejects_only_its_row(spark, saved):
    from pyspark.ml.linalg import Vectors

    vectors = [None if index == 3 else Vectors.dense([index, 1]) for index in range(20)]
    frame = spark.createDataFrame(list(enumerate(vectors)), ["id", "features"])
    result = hourscore.score(frame, saved("of_vector"), keep=["id"]).orderBy("id").collect()
    assert [row.score for row in result] == [None if index == 3 else 2 * index + 1 for index in range(20)]
    assert result[3].rejected_reason == "column 'features' is null"
