"""One compilation, in the compiler's agent. That is on the host, so models come and go as files."""

from __future__ import annotations

import time
import traceback
from typing import Any

from . import printing
from .compiler import LOG, Compiler, CrashedError, Workspace
from .target import RefusedError, UnavailableError, lacks_room

SOURCE, RESULT = ".source", ".result"


def compile_in(folder: str, compiler: Compiler) -> dict[str, Any]:
    """The fields of the reply."""
    work, started = Workspace(folder), time.perf_counter()
    # A file keeps what was printed before a crash, and keeps it apart from the next model's.
    with open(work.path(LOG), "ab") as log, printing.sent_to(log):
        try:
            made = compiler.compile(work.read(SOURCE), work)
            work.write(RESULT, made.content)
        except RefusedError as error:
            return {"event": "refused", "message": str(error)}
        except CrashedError as error:
            return {"event": "crash", "message": str(error)}
        except UnavailableError as error:
            return {"event": "unavailable", "message": str(error)}
        except Exception as error:
            # A plain RuntimeError is for a program that has printed its own reasons.
            if error.__cause__ or type(error) is not RuntimeError:
                cause = error.__cause__ or error
                traceback.print_exception(type(cause), cause, cause.__traceback__)
            event = "no room" if lacks_room(error) else "error"
            return {"event": event, "message": str(error) or type(error).__name__}
    return {
        "event": "done",
        "ops": list(map(vars, made.ops)),
        "estimates": dict(made.estimates),
        "seconds": time.perf_counter() - started,
    }
