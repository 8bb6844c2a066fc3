"""A model's accuracy in words and figures, for the terminal and the page alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from npuvet.judge.accuracy import Accuracy
from npuvet.judge.agreement import short
from npuvet.judge.losses import (
    LOSSLESS_DB,
    SMALL_COST_DB,
    Flip,
    LayerLoss,
    Likeness,
    Losses,
    Unmatched,
)

WHOLE_HEADINGS = ("", "SNR", "cosine", "top-1", "top-5", "flipped")
LAYER_HEADINGS = (
    *("op", "", "own", "weights", "activations", "so far"),
    *("clipped", "range used", "device", "name"),
)
COST_HEADINGS = ("op", "", "wins back", "own", "mostly from", "name")
FLIP_HEADINGS = ("input", "was", "is", "truth")
LEGEND = "Each loss is an SNR in dB, so the lowest figure loses most. A dash is no loss."

_WORTH_TELLING_DB = 0.05
_FLIPS, _NAMED, _COSTLIEST = 5, 6, 5


def whole_rows(losses: Losses) -> Iterator[list[str]]:
    quantized = "quantized" if losses.quantization else "its reference"
    for heading, each in (
        ("quantized against float", losses.quantization),
        (f"device against {quantized}", losses.device),
        ("device against float", losses.overall),
    ):
        if each:
            snr = f"{each.snr_db:.1f} dB" if each.snr_db < LOSSLESS_DB else "no loss"
            flipped = "" if each.top1 is None else f"{each.flipped:,}"
            yield [
                heading,
                snr,
                f"{each.cosine:.6f}",
                _share(each.top1),
                _share(each.top5),
                flipped,
            ]


def class_facts(losses: Losses) -> Iterator[tuple[str, str]]:
    quantization, device = losses.quantization, losses.device
    if scores := next((each.scores for each in (quantization, device) if each), ""):
        yield "scores", f"{short(scores)}; --scores picks another output"
    accuracies = {
        "float": quantization and quantization.reference_accuracy,
        "quantized": quantization and quantization.accuracy,
        "reference": device.reference_accuracy if device and not quantization else None,
        "device": device and device.accuracy,
    }
    if known := [f"{name} {x:.2%}" for name, x in accuracies.items() if isinstance(x, float)]:
        yield "accuracy", f"{', '.join(known)}, with classes from {losses.truth}"
    if (whole := losses.overall or quantization or device) and whole.flips:
        said = ", ".join(f"{x.input} ({x.wanted} to {x.actual})" for x in whole.flips[:_FLIPS])
        yield "flipped", said + f", and {whole.flipped - _FLIPS:,} more" * (whole.flipped > _FLIPS)


def gate_facts(losses: Losses) -> Iterator[tuple[str, str]]:
    """Those of a check, which has no float model."""
    for heading, *cells in whole_rows(losses):
        named = zip(WHOLE_HEADINGS[1:], cells, strict=True)
        yield heading, ", ".join(f"{name} {cell}" for name, cell in named if cell)
    yield from class_facts(losses)


def layer_row(layer: LayerLoss) -> list[str]:
    losses = layer.own_db, layer.weights_db, layer.activations_db, layer.so_far_db
    device = _decibels(layer.device_db)
    clipped = _share(layer.clipped, 2 * bool(layer.clipped))
    return [
        *(str(layer.index), layer.op, *map(_decibels, losses)),
        *(clipped, _share(layer.range_used, 0), device + " WRONG" * layer.is_wrong),
        short(layer.name),
    ]


def flip_row(flip: Flip) -> list[str]:
    return [
        flip.input,
        *("" if x is None else str(x) for x in (flip.wanted, flip.actual, flip.truth)),
    ]


def unmatched_facts(losses: Losses) -> Iterator[tuple[str, str]]:
    for which, ops in (("quantized", losses.unmatched), ("float", losses.unmatched_float)):
        if ops:
            yield f"unmatched in the {which} model", _listed(ops)


def cost_rows(losses: Losses) -> Iterator[list[str]]:
    """With the layer that loses most, even if it costs little."""
    costliest = losses.costliest
    worst = [layer for layer in losses.lossy[:1] if layer in costliest[_COSTLIEST:]]
    for layer in costliest[:_COSTLIEST] + worst:
        gain = layer.win_back_db or 0
        won = (
            f"{gain:.1f} dB, {1 - 10 ** (-gain / 10):.0%} of the error"
            if gain >= _WORTH_TELLING_DB
            else "nothing"
        )
        yield [str(layer.index), layer.op, won, f"{layer.own_db:.1f} dB", _cause(layer), layer.name]


def answer(run: Accuracy) -> Iterator[str]:
    """Whose fault it is, in sentences."""
    losses = run.losses
    if not (quantization := losses.quantization):
        return
    if run.device_at_fault:
        first = next((x for x in run.faults if x.op_index is not None), None)
        where = f": it is first wrong at op {first.op_index}" if first else ""
        name = f", {short(first.name)}" if first and first.name else ""
        yield f"The device is at fault{where}{name}."
        if losses.overall:
            cost = losses.device_cost_db
            little = ", so most of the error is the quantization's" * (cost < SMALL_COST_DB)
            yield f"On these inputs it costs {max(cost, 0):.1f} dB of SNR{little}."
    elif run.device_at_fault is None:
        yield "The device could not be judged, so nothing is said of it."
    else:
        yield f"The device is not at fault: {_sound(losses.device, quantization)}"
    if quantization.snr_db >= LOSSLESS_DB:
        yield "The quantization loses nothing."
        return
    top1 = f", and top-1 agreement {quantization.top1:.1%}" if quantization.top1 is not None else ""
    yield f"Quantization alone leaves an SNR of {quantization.snr_db:.1f} dB{top1}."
    for layer in losses.lossy[:1]:
        yield f"Op {layer.index} loses most by its own quantization: {layer.own_db:.1f} dB."
    for layer in losses.costliest[:1]:
        if layer is not losses.lossy[0] and (layer.win_back_db or 0) >= _WORTH_TELLING_DB:
            yield f"Op {layer.index} costs the outputs most, so keep that one in float first."


def _sound(device: Likeness | None, quantization: Likeness) -> str:
    if device and device.snr_db >= LOSSLESS_DB:
        return "it gives what exact arithmetic does."
    if device and device.snr_db < quantization.snr_db:
        return "its rounding is sound, though that moves the outputs more than quantization does."
    return "it differs from exact arithmetic only as sound rounding does."


def _cause(layer: LayerLoss) -> str:
    if layer.weights_db is None or layer.activations_db is None:
        return ""
    if layer.weights_db < layer.activations_db:
        return "its weights"
    if layer.clipped and (layer.range_used is None or layer.clipped > 1e-3):
        return f"activations, {layer.clipped:.1%} clipped"
    if layer.range_used is not None and layer.range_used < 0.25:
        return f"activations, in {layer.range_used:.0%} of their range"
    return "activations"


def _decibels(snr: float | None) -> str:
    return "" if snr is None else f"{snr:.1f}" if snr < LOSSLESS_DB else "-"


def _share(share: float | None, places: int = 1) -> str:
    if share is None:
        return ""
    least = 10 ** -(places + 2)
    return f"<{least:.{places}%}" if 0 < share < least else f"{share:.{places}%}"


def _listed(ops: Sequence[Unmatched]) -> str:
    if len(ops) <= _NAMED:
        return ", ".join(f"{x.index} {x.op}" + f" ({short(x.name)})" * bool(x.name) for x in ops)
    return ", ".join(f"{kind} ×{n:,}" for kind, n in Counter(x.op for x in ops).most_common())
