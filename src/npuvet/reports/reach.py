"""How much of a model was judged, and how sharply, in a few lines for any report."""

from collections.abc import Iterator

from npuvet.judge.verdict import Reach

_LISTED = 6


def reach_facts(reach: Reach) -> Iterator[tuple[str, str]]:
    """Each with its heading."""
    shares = {
        "exactly": reach.exact,
        "by a borrowed reference": reach.borrowed,
        "not at all": reach.unjudged,
    }
    parts = (f"{_percentage(share)} {how}" for how, share in shares.items())
    yield "judged", f"of its arithmetic, {', '.join(parts)}"
    typical, windows = (
        reach.typical_op_resolution,
        f"{reach.windows:,} window" + "s" * (reach.windows != 1),
    )
    resolutions = {
        "in a typical op": typical if typical != reach.op_resolution else None,
        "in any op": reach.op_resolution,
        f"in any fused op ({windows})": reach.window_resolution,
        "in the whole": reach.whole_resolution,
    }
    known = [f"{_share(x)} {where}" for where, x in resolutions.items() if x is not None]
    if known:
        yield "would show", f"an error, as a share of the signal, of {', '.join(known)}"
    if reach.not_run:
        more = len(reach.not_run) - _LISTED
        yield (
            "did not run",
            "; ".join(reach.not_run[:_LISTED]) + f"; and {more:,} more" * (more > 0),
        )


def _percentage(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{round(100 * share, 1):g}%"


def _share(share: float) -> str:
    if not share:
        return "any size"
    return (
        f"{share:.0e}".replace("e-0", "e-")
        if share < 0.001
        else f"{float(f'{100 * share:.2g}'):g}%"
    )
