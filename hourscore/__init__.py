"""Scores each hour's rows with the newest good model, on Spark, before the next hour arrives."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hourscore.notebook import predict_udf, score

__all__ = ["predict_udf", "score"]


def __getattr__(name: str) -> Any:
    """Imported on use, so that the CLI and the DAG do not load Spark."""
    if name in __all__:
        from hourscore import notebook

        return getattr(notebook, name)
    raise AttributeError(f"module 'hourscore' has no attribute {name!r}")
