"""The command line's grammar and exit codes. Commands are imported on use, so that `--help` is instant."""

import argparse
import importlib
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_MODULES = {
    **dict.fromkeys(("run", "rescore", "score", "init", "check"), "hour"),
    **dict.fromkeys(("history", "report"), "ledger"),
    **dict.fromkeys(("demo", "up", "pack"), "stack"),
}


def _positive(text: str) -> int:
    if not text.replace("_", "").replace(",", "").isdecimal() or not (number := int(text.replace(",", ""))):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return number


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hourscore",
        description="Scores each hour's rows with the newest good model, on Spark.",
        epilog="Exit codes: 0 published or already published, 1 failed, 2 bad usage or pipeline file, 3 deadline.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(group: Any, name: str, summary: str, *, file: bool = True, json: bool = True) -> argparse.ArgumentParser:
        command: argparse.ArgumentParser = group.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=(_MODULES[name], name) if group is commands else ("model", f"model_{name}"))
        if file:
            command.add_argument("file", metavar="FILE", help="the pipeline file")
        if json:
            command.add_argument("--json", action="store_true", help="print one JSON document")
        command.add_argument("-v", "--verbose", action="store_true", help="show Spark's output, and tracebacks")
        return command

    def add_hadoop(command: argparse.ArgumentParser) -> None:
        command.add_argument("--hdfs", action="store_true", help="start a NameNode and a DataNode")
        command.add_argument("--yarn", action="store_true", help="start HDFS, a ResourceManager and a NodeManager")

    hour_help = "such as 2027-01-04T10:00Z; with no zone, the pipeline's (default: the last complete hour)"
    demo = add(commands, "demo", "train, score an hour through the DAG, hot-update, score the next", file=False)
    demo.add_argument(
        "dir", metavar="DIR", nargs="?", type=Path, help="where to work (default: a new temporary folder)"
    )
    demo.add_argument("--rows", type=_positive, help="rows an hour (default: 3,000,000; for MNIST 1,000)")
    example = demo.add_mutually_exclusive_group()
    example.add_argument("--mnist", action="store_true", help="a CNN on MNIST digits, in place of the risk model")
    example.add_argument("--llm", action="store_true", help="a language model, fine-tuned between the two hours")
    demo.add_argument("--base", default="Qwen/Qwen3-0.6B", help="the language model's base (default: %(default)s)")
    add_hadoop(demo)
    demo.add_argument("--hdfs-from", type=Path, metavar="DIR", help="use the HDFS that `hourscore up DIR` is running")
    demo.add_argument("--master", default="local[*]", help="Spark's master, such as spark://host:7077")
    init = add(commands, "init", "write a pipeline file from a model and an hour of input")
    score = add(commands, "score", "score some files once, with no pipeline file", file=False)
    for command in (init, score):
        command.add_argument("--model", required=True, metavar="DIR", help="a model, or a folder of numbered versions")
        command.add_argument("--input", required=True, metavar="PATH", help="Parquet, CSV, JSON Lines or ORC")
        repeated: dict[str, Any] = {"action": "append", "default": []}
        command.add_argument(
            "--keep", metavar="A,B", help="(default: the columns that the model does not read)", **repeated
        )
        command.add_argument("--inputs", metavar="TENSOR=A,B,C", help="a tensor's columns, in order", **repeated)
        command.add_argument("--set", metavar="SECTION.KEY=VALUE", help="any key of the pipeline file", **repeated)
    score.add_argument("--output", required=True, metavar="PATH", help="a new folder, or an earlier output to replace")
    add(commands, "check", "say what would stop a run").add_argument("--hour", help=hour_help)
    run = add(commands, "run", "score one hour, without Airflow")
    run.add_argument("--hour", help=hour_help)
    run.add_argument("--model-version", type=int, metavar="N", help="score with this version")
    force_help = "score an unchanged hour again, and let a version that awaits approval replace the output"
    run.add_argument("--force", action="store_true", help=force_help)
    add(commands, "rescore", "score again the hours that a revoked version has published")
    add(commands, "history", "print the ledger, oldest first")
    report = add(commands, "report", "write the operator's page as one HTML file", json=False)
    report.add_argument("--output", type=Path, required=True, metavar="PAGE.html")

    model = commands.add_parser("model", help="publish, list, promote and roll back versions")
    actions = model.add_subparsers(required=True, metavar="ACTION")
    publish = add(actions, "publish", "copy a model in as the next version")
    publish.add_argument("source", metavar="DIR", help="a SavedModel, a checkpoint or an adapter; or a hub name")
    add(actions, "list", "list the versions and their verdicts")
    add(actions, "log", "list each change of serving version: when, by whom and why")
    promote = add(actions, "promote", "serve a version that has passed vetting, and end a hold")
    promote.add_argument("version", metavar="N", type=int, nargs="?", help="(default: the newest that has passed)")
    rollback = add(actions, "rollback", "revoke the serving version and return to the one before")
    rollback.add_argument("--to", type=int, metavar="N", help="return to this version instead")
    rollback.add_argument("--hold", action="store_true", help="pause automatic promotion")
    for command in (promote, rollback):
        command.add_argument("--reason", default="chosen by hand", help="for the log of promotions")

    up = add(commands, "up", "run the local stack in the foreground, serving DIR/pipelines", file=False, json=False)
    up.add_argument("dir", metavar="DIR", type=Path)
    add_hadoop(up)
    up.add_argument("--no-airflow", action="store_true")
    pack = add(commands, "pack", "pack Python and its libraries for executors that have none", file=False, json=False)
    pack.add_argument("archive", metavar="ARCHIVE", type=Path, help="such as environment.tar.gz")
    pack.add_argument("--llm", action="store_true", help="include the libraries for language models")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    log = logging.getLogger("hourscore")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.DEBUG if arguments.verbose else logging.INFO)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)

    from lakestore import HourscoreError, UsageError
    from lakestore.errors import describe_error

    try:
        module, name = arguments.command
        return getattr(importlib.import_module(f"hourscore.commands.{module}"), name)(arguments)
    except (HourscoreError, OSError) as error:
        log.error("error: %s", describe_error(error), exc_info=arguments.verbose)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        log.error("error: Stopped.")
        return 1


if __name__ == "__main__":
    sys.exit(main())
