"""The commands that set things up: the demo, the local stack and the executors' environment."""

import dataclasses
import logging
import tempfile
from argparse import Namespace
from pathlib import Path

from hourscore import printing
from hourscore.commands.ledger import history_text

log = logging.getLogger("hourscore")


def demo(arguments: Namespace) -> int:
    from hourscore.demo import Options, run_demo

    folder = arguments.dir or Path(tempfile.mkdtemp(prefix="hourscore-demo-"))
    example = "facts" if arguments.llm else "mnist" if arguments.mnist else "risk"
    options = Options(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)})
    records = run_demo(folder, example, options)
    printing.show(records, arguments.json, history_text)
    return 0


def up(arguments: Namespace) -> int:
    from hourscore.stack.local import serve

    serve(arguments.dir, hdfs=arguments.hdfs, yarn=arguments.yarn, airflow=not arguments.no_airflow)
    return 0


def pack(arguments: Namespace) -> int:
    from hourscore.packing import pack_environment

    pack_environment(arguments.archive, llm=arguments.llm)
    log.info("Packed %s. Name it as environment under [spark].", arguments.archive)
    return 0
