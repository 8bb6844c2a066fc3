"""The negative log likelihood, with or without a softmax. Only models for training have it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuvet.ops.estimate import Estimate
from npuvet.ops.softmax import LogSoftmax
from npuvet.ops.staged import Staged
from npuvet.tensor import Array, Shape


class Loss(Staged):
    """The classes lie along the second axis. Its results are the loss and the logs."""

    softmax: bool
    reduction: str  # none, sum or mean
    ignore_index: int | None

    def steps(
        self, x: Estimate, labels: Array, weights: Estimate | None = None
    ) -> Sequence[Estimate]:
        logs, is_counted = (
            x.through(LogSoftmax(axis=1)) if self.softmax else x,
            labels != self.ignore_index,
        )
        labels = np.where(is_counted, labels, 0)
        shares = (
            Estimate.of(np.ones(labels.shape), x.manner) if weights is None else weights[labels]
        )
        picked = logs.moved(lambda logs: np.take_along_axis(logs, labels[:, None], 1)[:, 0])
        losses, every = (-picked * shares).where(is_counted, 0), tuple(range(labels.ndim))
        if self.reduction != "none":
            losses = losses.sum(every, keep_dims=False)
        if self.reduction == "mean":
            losses = losses / shares.where(is_counted, 0).sum(every, keep_dims=False)
        return losses, logs

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return operands[1] if self.reduction == "none" else (), operands[0]
