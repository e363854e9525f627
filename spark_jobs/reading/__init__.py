"""An hour's rows as Arrow batches: read directly in the Python worker where that is possible, else by Spark."""
