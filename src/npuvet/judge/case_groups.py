"""Groups the failures of generated cases, by what their ids tell of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from npuvet.judge import grouping
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result
from npuvet.suites.catalog import find_case
from npuvet.suites.features import features


def groups(results: Sequence[Result]) -> list[Group]:
    return grouping.groups(results, _facts)


@functools.lru_cache(maxsize=1 << 14)
def _facts(case_id: str) -> grouping.Facts:
    case = find_case(case_id)
    layer = case.spec
    return grouping.Facts(features(case.op, layer, case.recipe), layer.work, case.is_block)
