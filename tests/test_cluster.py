"""The pipeline on real HDFS and YARN."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
import uuid
import venv
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
import requests

import lakestore
from hourscore import hours
from hourscore.jvm import spark_jars
from hourscore.stack.processes import Services, free_port
from tests import models
from tests.drills import failures, run_drills
from tests.project import HOURSCORE, Project, assert_linear, finish, rows, wait_until
from tests.stack import up

STANDALONE_CONF = Path(__file__).parents[1] / "examples" / "spark-standalone.conf"


def hadoop_options(hadoop):
    """The name service, for a Spark that started before the cluster did."""
    properties = ElementTree.parse(hadoop.conf_dir / "hdfs-site.xml").iter("property")
    return {each.findtext("name"): each.findtext("value") for each in properties}


def on_hdfs(folder, hadoop, **spark):
    project = Project(folder, root=f"{hadoop.hdfs}/{uuid.uuid4().hex}")
    project.configure(spark={"master": "yarn", "conf": hadoop.spark_conf | spark})
    return project


def live_applications(hadoop):
    reply = requests.get(f"{hadoop.yarn}/ws/v1/cluster/apps", params={"states": "NEW,SUBMITTED,ACCEPTED,RUNNING"})
    return [each["id"] for each in (reply.json()["apps"] or {}).get("app", [])]


def containers(hadoop):
    return len(hadoop.services.processes("nodemanager")) - 1


@pytest.mark.long
def test_the_dag_on_yarn_serves_a_version_put_between_two_hours_but_not_one_still_being_put(
    hadoop, saved, spark, tmp_path
):
    project = on_hdfs(tmp_path / "pipelines", hadoop)
    trainers = project.pipeline.model.path
    project.configure(model={"path": trainers.replace(hadoop.hdfs, hadoop.webhdfs), "settle": "1s"})
    project.configure(spark={"conn_id": "cluster", "master": "local"})
    lakestore.make_dirs(trainers)
    hadoop.run("dfs", "-put", str(saved("linear", 2.0)), f"{trainers}/1")
    for hour in (10, 11):
        project.write_hour(hour)
    connection = '{"conn_type": "spark", "host": "yarn", "extra": {"deploy-mode": "cluster"}}'

    with up(tmp_path, env={"AIRFLOW_CONN_CLUSTER": connection}) as stack:
        assert stack.result(stack.trigger("risk", 10)) == "success", project.history()
        hadoop.run("dfs", "-put", str(saved("linear", 3.0)), f"{trainers}/2")
        hadoop.run("dfs", "-put", str(saved("linear", 4.0)), f"{trainers}/3")
        still_running = hadoop.command("dfs", "-put", "-", f"{trainers}/3/assets/vocabulary.txt")
        with subprocess.Popen(still_running, stdin=subprocess.PIPE):
            wait_until(lambda: lakestore.list_dir(f"{trainers}/3/assets"))
            time.sleep(1)
            run = stack.trigger("risk", 11)
            assert stack.result(run) == "success", project.history()
            assert project.verdicts() == [(1, "passed"), (2, "passed"), (3, "unvetted")]
        assert "--deploy-mode cluster" in stack.log(run, "score")

        # Clearing a task ends its application.
        project.write_hour(12, rows(3_000_000))
        project.configure(spark={"batch_size": 1})
        run = stack.trigger("risk", conf={"hour": "2026-06-01T12:00Z", "model_version": 2})
        (first,) = wait_until(lambda: stack.tasks(run).get("score") == "running" and live_applications(hadoop), 200)
        stack.api(f"{stack.path(run)}/clear", {"dry_run": False})
        wait_until(lambda: first not in live_applications(hadoop), 30)

    for hour, weight in ((10, 2), (11, 3)):
        by_spark = spark.read.options(**hadoop_options(hadoop)).parquet(project.output(hour))
        assert_linear(by_spark.toArrow().sort_by("id"), rows(), weight, version=weight - 1)


@pytest.fixture
def spark_on_hdfs(hadoop, spark, monkeypatch):
    monkeypatch.setitem(spark.sparkContext.environment, "HADOOP_CONF_DIR", str(hadoop.conf_dir))


def test_a_short_round_of_drills(hadoop, spark_on_hdfs, tmp_path):
    plan = [("launcher killed", True)] * 4 + [("Python worker killed", False), ("NameNode failed over", True)]
    plan += [("quota full", True), ("two runs at once", True), ("input changed", False)]
    results = run_drills(tmp_path, hadoop, plan, seed=7)
    assert (results.total(), failures(results)) == (len(plan), 0)


@pytest.fixture
def endless(hadoop, saved, spark_on_hdfs, tmp_path):
    """Version 1 serves, and hour 10 would take many minutes."""
    project = on_hdfs(tmp_path, hadoop)
    project.publish(saved("linear", 2.0))
    project.write_hour(9)
    project.write_hour(10, rows(3_000_000))
    settings = project.settings.pop("spark")
    project.configure()
    assert project.run(9).status == "published"
    project.configure(spark=settings | {"batch_size": 1})
    wait_until(lambda: not live_applications(hadoop))
    yield project
    project.family.end(0)


@pytest.mark.timed
def test_on_yarn_a_rerun_ends_an_orphan_first_and_a_deadline_ends_the_application(hadoop, endless):
    endless.configure(spark={"conf": hadoop.spark_conf | {"spark.submit.deployMode": "cluster"}})
    run, began = endless.start_run(10), time.monotonic()
    wait_until(lambda: containers(hadoop) > 3)
    start_up_s = time.monotonic() - began
    (orphan,) = live_applications(hadoop)
    endless.family.end(0)
    assert (finish(run)[0], live_applications(hadoop)) == (-9, [orphan])

    # Time enough, on a machine of any speed, to end the orphan and get as far as the first run did.
    endless.configure(spark={"conf": hadoop.spark_conf}, schedule={"budget": f"{1.5 * start_up_s + 5:.0f}s"})
    run, seen = endless.start_run(10), set()
    while run.poll() is None:
        live = live_applications(hadoop)
        assert len(live) <= 1, "the rerun raced the orphan"
        seen.update(live)
        time.sleep(0.2)
    code, record, _ = finish(run)
    assert (code, record["status"], len(seen - {orphan})) == (3, "missed", 1)
    wait_until(lambda: not (live_applications(hadoop) or containers(hadoop) or endless.processes()))
    assert (hours.now() - endless.history()[-1].deadline).total_seconds() < 15
    assert not lakestore.exists(endless.output(10))


def test_a_library_missing_on_executors_is_one_clear_error(hadoop, saved, tmp_path):
    venv.create(tmp_path / "bare")
    project = on_hdfs(tmp_path, hadoop)
    pythons = {"spark.pyspark.python": f"{tmp_path}/bare/bin/python", "spark.pyspark.driver.python": sys.executable}
    project.configure(spark={"conf": hadoop.spark_conf | pythons})
    project.publish(saved("linear", 2.0))
    project.write_hour(10)
    code, record, _ = finish(project.start_run(10))
    assert code == 1
    assert "has no hourscore, and the job needs" in record["error"]
    assert "hourscore pack" in record["error"]
    assert project.verdicts() == [(1, "inconclusive")]


@pytest.mark.long
def test_standalone_executors_score_with_nothing_but_the_packed_environment(saved, spark, tmp_path):
    project, port = Project(tmp_path), free_port()
    subprocess.run([HOURSCORE, "pack", tmp_path / "environment.tar.gz"], check=True)
    project.publish(saved("slow"))
    for hour in (9, 10):
        project.write_hour(hour)
    project.run(9)
    project.configure(spark={"master": f"spark://127.0.0.1:{port}", "environment": "environment.tar.gz"})
    home = spark_jars(os.environ).parent
    env = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PATH": os.defpath}
    common = ["--host", "127.0.0.1", "--webui-port", "0", "--properties-file", str(STANDALONE_CONF)]
    daemon = [str(home / "bin/spark-class")]
    with Services(tmp_path / "logs") as services, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        services.start("master", [*daemon, "org.apache.spark.deploy.master.Master", *common, "--port", str(port)], env)
        worker = ["org.apache.spark.deploy.worker.Worker", *common, "--work-dir", str(tmp_path / "work")]
        services.start("worker", [*daemon, *worker, project.pipeline.spark.master], env)
        services.wait_until(lambda: "registered with master" in services.log("worker").read_text(), "the worker", 120)
        run, pythons = project.start_run(10), set()
        while run.poll() is None:
            for process in services.processes("worker"):
                with contextlib.suppress(psutil.Error):
                    pythons |= {process.exe()} if "pyspark.daemon" in process.cmdline() else set()
            time.sleep(0.2)
        code, record, errors = finish(run)
    shutil.rmtree(tmp_path / "work")
    (tmp_path / "environment.tar.gz").unlink()
    assert (code, record["engine"]) == (0, "litert"), errors
    assert pythons
    assert all("/environment/bin/python" in python for python in pythons)
    expected = models.signature(saved("slow"))(a=rows()["a"].to_numpy(), b=rows()["b"].to_numpy())["score"][:, 0]
    np.testing.assert_allclose(project.read(10)["score"], expected, atol=1e-5)
