"""The `overspill` command of an installed package, which is the compiled program inside it."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = Path(__file__).parent / "bin" / "overspill"
    os.execv(program, ["overspill", *sys.argv[1:]])
