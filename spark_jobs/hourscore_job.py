"""The script that spark-submit runs. Functions defined here would be pickled by value, so it defines none."""

import sys

if __name__ == "__main__":
    del sys.path[0]  # This folder's modules must not pass for top-level ones.
    from spark_jobs.startup import trim_startup

    trim_startup()
    from spark_jobs.driver import main

    main(sys.argv[1])
