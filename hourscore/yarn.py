"""Ending YARN applications through Hadoop's own client, which brings ResourceManager failover and Kerberos."""

import os
import re
import subprocess
import time
from collections.abc import Mapping

from hourscore.jvm import java, spark_jars
from lakestore import HourscoreError
from spark_jobs.submission import LIGHT_JVM

_LIVE_STATES = "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"


def kill_tagged(tag: str, env: Mapping[str, str], timeout_s: float = 30) -> list[str]:
    """Ends every live application with this tag, and returns their ids once YARN has recorded their end.

    `env` is laid over this process's environment.
    """
    if not re.fullmatch(r"[\w.:=+][\w.:=+-]*", tag, re.ASCII):
        # The client reads an empty tag as no filter, which would end every application on the cluster.
        raise HourscoreError(f"{tag!r} is not a YARN tag. Use letters, digits and . : = + _ - only.")
    env = {**os.environ, **env}
    deadline = time.monotonic() + timeout_s
    # YARN lower-cases tags unless it is configured not to.
    listing = _run_client(["-list", "-appStates", _LIVE_STATES, "-appTags", f"{tag},{tag.lower()}"], env, deadline)
    applications = re.findall(r"^\s*(application_\d+_\d+)\t", listing, re.MULTILINE)
    if applications:
        _run_client(["-kill", *applications], env, deadline)
    return applications


def _run_client(arguments: list[str], env: Mapping[str, str], deadline: float) -> str:
    folders = [env[name] for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR") if env.get(name)]
    if not folders:
        raise HourscoreError("YARN's address is unknown. Set HADOOP_CONF_DIR to the folder that holds yarn-site.xml.")
    jars = spark_jars(env)
    # Opening all of Spark's 280 jars would slow the start. A Spark built without Hadoop names the cluster's instead.
    needed = [jar for prefix in ("hadoop-client-", "slf4j-api", "jcl-over-slf4j") for jar in jars.glob(f"{prefix}*")]
    classpath = os.pathsep.join(filter(None, [*folders, *map(str, needed), env.get("SPARK_DIST_CLASSPATH")]))
    argv = [java(env), *LIGHT_JVM, "-cp", classpath, "org.apache.hadoop.yarn.client.cli.ApplicationCLI", "application"]
    remedy = f"Check the ResourceManager named in {folders[0]}, and that this user may kill the application."
    try:
        result = subprocess.run(
            [*argv, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=deadline - time.monotonic(),
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise HourscoreError(f"YARN did not answer in time, so an application may still run. {remedy}") from None
    if result.returncode:
        lines = [line for line in (result.stdout + result.stderr).splitlines() if not line.startswith(("\t", "SLF4J"))]
        raise HourscoreError(f"YARN refused `application {arguments[0]}`: {' '.join(lines)[:600]} {remedy}")
    return result.stdout
