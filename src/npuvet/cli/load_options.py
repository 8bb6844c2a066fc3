"""What `soak` and `bench` share."""

from typing import Annotated

import npuvet
from npuvet.cli.options import option

Processes = Annotated[
    bool, option("--processes", help="A process for each worker, even where threads would do.")
]
Nondeterministic = Annotated[
    bool, option("--nondeterministic", help="Hold outputs to the allowance, not bit for bit.")
]
NoReference = Annotated[
    bool, option("--no-reference", help="Trust the first outputs, and so start sooner.")
]


def untested(run: "npuvet.Run") -> str:
    return f"nothing was tested: {run.results[0].diagnosis.rstrip('.')}."
