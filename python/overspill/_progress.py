"""Tells the user what a start is waiting for, once it has lasted long enough to wonder."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

_PATIENCE = 1.5  # Seconds.
_TICKS_A_LINE = 20  # In a log, which cannot be overwritten.


def _report(task: str, done: threading.Event) -> None:
    stream, start = sys.stderr, time.monotonic()
    if stream is None or done.wait(_PATIENCE):
        return
    terminal = stream.isatty()
    for tick in count():
        if terminal or tick % _TICKS_A_LINE == 0:
            line = f"overspill: {task} ({time.monotonic() - start:.0f} s)"
            print(line, end="\r" if terminal else "\n", file=stream, flush=True)
        if done.wait(1):
            break
    if terminal:
        print(" " * len(line), end="\r", file=stream, flush=True)


@contextmanager
def showing(task: str) -> Iterator[None]:
    done = threading.Event()
    reporter = threading.Thread(target=_report, args=(task, done), daemon=True)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()
