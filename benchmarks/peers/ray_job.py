"""Ray Data on loopback, with TensorFlow in `map_batches`.

It maps with tasks, whose workers keep the model, so that reading, scoring and writing can fuse. A pool of actors
would hold every core of a small machine and leave none for reading.
"""

import os
import shutil
import tempfile

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Otherwise Ray replaces 127.0.0.1 with the machine's address, which it finds by a route to a public one.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import pyarrow as pa
import ray
from ray._private.node import Node

from benchmarks.peers import predictor
from benchmarks.peers.job import Job, Setting

job = Job.from_arguments()


def run(setting: Setting) -> None:
    def predict(rows: pa.Table) -> pa.Table:
        model = predictor.load(job.model, job.output, setting.threads)
        scores = model(predictor.to_tensors(job.inputs, predictor.from_arrow(rows)))
        return pa.table({job.key: rows[job.key], job.output: predictor.to_arrow(scores)})

    shutil.rmtree(job.target, ignore_errors=True)
    rows = ray.data.read_parquet(job.source, file_extensions=["parquet"])
    scores = rows.map_batches(predict, batch_size=setting.batch, batch_format="pyarrow", zero_copy_batch=True)
    scores.write_parquet(job.target)


# Even with usage reporting and the dashboard off, the API server asks the clouds' metadata services where it is.
# No setting stops that, and Ray Data does not need the server.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None
with tempfile.TemporaryDirectory(prefix="ray") as scratch:
    ray.init(
        address="local", include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1", _temp_dir=scratch
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    try:
        job.time(run)
    finally:
        ray.shutdown()
