"""What things are called in Airflow. Every Airflow process loads this, so it imports nothing."""

TAG = "hourscore"
HOURLY_DAG = "hourscore_"
CATCH_UP_RUN = "catch_up__"
BACKLOG_POOL = "hourscore_backlog"


def hourly_dag(pipeline: str) -> str:
    return f"{HOURLY_DAG}{pipeline}"


def catch_up_dag(pipeline: str) -> str:
    """With dashes, so that no pipeline's name can give an hourly DAG the same id."""
    return f"hourscore-catch-up-{pipeline}"
