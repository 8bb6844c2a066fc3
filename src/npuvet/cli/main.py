"""How the `npuvet` command starts and ends. It imports little, so that Ctrl-C is clean at once."""

import contextlib
import gc
import io
import signal
import sys

from npuvet.errors import NpuvetError


def main() -> None:
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        # A CI runner ends a job with SIGTERM, and should get the same files as from Ctrl-C.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        _run()
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)  # Python has no way to stop its own exit cleanly
        gc.freeze()  # which spares that exit a search for cycles among all that was imported
        if received:
            sys.exit(128 + received[0])


def _run() -> None:
    from npuvet.cli.app import application
    from npuvet.reports.text import printable

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the locale's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(*sys.argv[1:2])(prog_name="npuvet")
    except NpuvetError as error:
        with contextlib.suppress(OSError):
            print(f"npuvet: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
