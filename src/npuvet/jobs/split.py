"""The `split` job: write each op of a model as a file of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from npuvet.files import StrPath, drafted, require_empty
from npuvet.formats import content, reading
from npuvet.jobs import given
from npuvet.reference import preparation
from npuvet.reference.answer import ReferenceOptions, cut_out
from npuvet.reference.inputs.options import Inputs, require_plain
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.runtimes import ReferenceRuntimes


@given.public
def split_model(
    path: given.Model,
    out: StrPath,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    new_mesa: bool = False,
) -> list[Path]:
    """Write the one-op models that `check` runs, named for their index, and return the files.

    For `new_mesa` the names have four digits, and the whole model lies beside them.
    """
    path = given.model(path)
    network, folder, files = reading.read(Path(path)), Path(out), []
    require_plain(network)
    digits = max(len(str(len(network.operations) - 1)), 4 if new_mesa else 3)
    require_empty(folder)
    with drafted(folder) as draft, contextlib.closing(ReferenceRuntimes()) as runtimes:
        # One run tells the shapes that the file does not.
        model = preparation.prepare("", network, Inputs(shapes=shapes or {}, count=2), runtimes)
        for answer in ReferencePass(model.plan, model.samples, ReferenceOptions(), runtimes):
            step = answer.step
            if step.is_constant:
                continue
            if len(answer.operands) == len(step.inputs):
                part, _ = cut_out(model.plan, [step], step.outputs, answer.plain())
            else:
                part = model.plan.part([step], step.outputs, {})
            files.append(folder / f"{step.operation.index:0{digits}}.{network.format}")
            content.write(part.content, draft / files[-1].name)
        if new_mesa:
            files.append(folder / f"whole.{network.format}")
            content.write(network.content, draft / files[-1].name)
    return files
