"""`hourscore up`: the local stack, on loopback."""

import contextlib
import fcntl
import json
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import lakestore
from hourscore.stack.airflow import USER, prepare_airflow
from hourscore.stack.hadoop import Hadoop, start_hadoop
from hourscore.stack.processes import Services
from lakestore import HourscoreError

log = logging.getLogger("hourscore")

ENDPOINTS = "endpoints.json"


@dataclass(frozen=True)
class Stack:
    services: Services
    hadoop: Hadoop | None

    @property
    def endpoints(self) -> dict[str, str | None]:
        endpoints: dict[str, str | None] = dict.fromkeys(("airflow", "hdfs", "webhdfs", "yarn"))
        if hadoop := self.hadoop:
            endpoints |= {"hdfs": hadoop.hdfs, "webhdfs": hadoop.webhdfs, "yarn": hadoop.yarn}
            endpoints["hadoop_conf_dir"] = str(hadoop.conf_dir)
        return endpoints


@contextlib.contextmanager
def local_stack(folder: Path, *, hdfs: bool, yarn: bool) -> Iterator[Stack]:
    """Holds the folder, and runs Hadoop if it is asked for. This process then uses that Hadoop too."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HourscoreError(f"A stack is already running in {folder}. Stop it, or use another folder.") from None
        (folder / ENDPOINTS).unlink(missing_ok=True)
        with Services(folder / "logs") as services:
            hadoop = None
            if hdfs or yarn:
                log.info("Starting HDFS%s.", " and YARN" if yarn else "")
                hadoop = start_hadoop(folder / "hadoop", services, yarn=yarn)
                os.environ.update(hadoop.env)
            yield Stack(services, hadoop)


def serve(folder: Path, *, hdfs: bool, yarn: bool, airflow: bool) -> None:
    """Until it is interrupted, or a service dies."""
    if not (hdfs or yarn or airflow):
        raise lakestore.UsageError("With --no-airflow there is nothing to start. Add --hdfs or --yarn.")
    folder = folder.absolute()
    file = str(folder / ENDPOINTS)
    with contextlib.suppress(KeyboardInterrupt), local_stack(folder, hdfs=hdfs, yarn=yarn) as stack:
        endpoints = stack.endpoints
        if airflow:
            log.info("Starting Airflow, for the pipeline files in %s.", folder / "pipelines")
            served = prepare_airflow(folder)
            served.start(stack.services)
            endpoints["airflow"] = served.url
            log.info("Log in as %s, with the password in %s.", USER, served.password_file)
        try:
            lakestore.write_bytes(file, json.dumps(endpoints, indent=2).encode())
            log.info("Ready. Ctrl-C stops it.%s", "".join(f"\n  {k}: {v}" for k, v in endpoints.items() if v))
            while True:
                stack.services.check()
                time.sleep(1)
        finally:
            lakestore.remove(file)
