"""The Spark applications that vet a version and score an hour. They measure; they never publish."""
