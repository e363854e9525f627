"""`python -m tests.pausing N ARGUMENTS`: the CLI, which stops itself before its Nth change to HDFS."""

import itertools
import os
import signal
import sys

from hourscore.cli import main
from lakestore.remote import RemoteStore

point, changes = int(sys.argv[1]), itertools.count()


def pausing(real):
    def change(*arguments, **options):
        if next(changes) == point:
            os.kill(os.getpid(), signal.SIGSTOP)
        return real(*arguments, **options)

    return change


for name in ("make_dirs", "rename", "remove"):
    setattr(RemoteStore, name, pausing(getattr(RemoteStore, name)))
code = main(sys.argv[2:])
print(f"{next(changes)} changes", file=sys.stderr)
sys.exit(code)
