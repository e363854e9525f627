"""What hourscore adds to Airflow: the Spark operator, catch-up, priorities, alerts, metrics and the page."""
