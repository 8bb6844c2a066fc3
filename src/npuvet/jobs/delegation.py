"""Asks a target what it takes of a model."""

from __future__ import annotations

import contextlib
from collections import Counter

from npuvet.formats.compiled import ModelFile
from npuvet.link.device import Device
from npuvet.link.matching import connection_for, sole_part
from npuvet.link.site import Site
from npuvet.outcome import Ending
from npuvet.reports.inspection import Delegation


def delegation(model: ModelFile, target: str, site: Site, timeout: float) -> Delegation:
    part = sole_part(model, target)
    connection = connection_for(part, target, site, timeout)
    with contextlib.closing(Device(connection)) as device:
        device.submit(part.content, [])
        outcome = device.collect()
    return Delegation(
        target=str(connection.target),
        delegated=dict(Counter(outcome.on_device).most_common()),
        fallen_back=dict(Counter(outcome.fallen_back).most_common()),
        ending=outcome.ending.value,
        message="" if outcome.ending is Ending.DONE else outcome.message,
    )
