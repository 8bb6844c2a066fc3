"""How the `npuvet` command starts and ends. It imports little, so that Ctrl-C is clean at once."""

import contextlib
import gc
import io
import os
import signal
import sys
import time

from npuvet.errors import NpuvetError

# People press twice, and wrappers such as `timeout` pass on a signal that the whole group has had.
_DEAF_SECONDS = 3


def main() -> None:
    received: list[tuple[int, float]] = []

    def interrupt(number: int, _: object) -> None:
        if not received or time.monotonic() > received[-1][1] + _DEAF_SECONDS:
            received.append((number, time.monotonic()))
            raise KeyboardInterrupt

    def again_if_lost(news: "sys.UnraisableHookArgs") -> None:
        """Python only prints what is raised in a finalizer, and goes on."""
        if news.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            sys.__unraisablehook__(news)

    sys.unraisablehook = again_if_lost
    # A CI runner ends a job with SIGTERM, and should get the same files as from Ctrl-C.
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    try:
        for number in numbers:
            signal.signal(number, interrupt)
        _run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)  # Python has no way to stop its own exit cleanly
        gc.freeze()  # which spares that exit a search for cycles among all that was imported
        _let_go_of_streams()
        if received:
            sys.exit(128 + received[0][0])


def _run() -> None:
    """Python and Typer would end most troubles with 1, which means that the target was wrong."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, and a link to an agent must not take its number
            os.set_inheritable(descriptor := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(descriptor, "w"))
    from npuvet.cli.app import application
    from npuvet.printable import printable

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the locale's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            application(*sys.argv[1:2])(prog_name="npuvet")
        finally:
            _flush_stdout()
        return
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # which Typer has caught
            sys.exit(128 + signal.SIGPIPE)
        raise
    except NpuvetError as error:
        message = str(error)
    except MemoryError:
        message = "it ran out of memory."
    except OSError as error:
        message = f"{error.filename or 'cannot go on'}: {error.strerror}."
    except Exception:
        import traceback

        message = f"this is a defect of npuvet, and not of the target:\n{traceback.format_exc()}"
    with contextlib.suppress(OSError):
        print(f"npuvet: {printable(message)}", file=sys.stderr)
    sys.exit(2)


def _flush_stdout() -> None:
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)


def _let_go_of_streams() -> None:
    """Or Python would try to flush a broken one again, and exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
