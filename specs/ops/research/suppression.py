"""Non-maximum suppression."""

import torch
from torch import Tensor


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, with a row for each of `first` and a column for each of `second`."""
    a, b = first[:, None], second[None]
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / (areas - shared)


def survivors(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Takes the boxes a run at a time, so that memory does not grow with their number squared."""
    order = scores.argsort(descending=True, stable=True)
    kept = order[:0]
    for run in torch.split(order, 512):
        run = run[~(overlaps(boxes[kept], boxes[run]) > threshold).any(0)]
        beats = (overlaps(boxes[run], boxes[run]) > threshold).triu(1)
        alive = torch.ones_like(run, dtype=torch.bool)
        # Each round settles at least one more box, and in practice a few rounds settle all.
        while not torch.equal(alive, after := ~(beats & alive[:, None]).any(0)):
            alive = after
        kept = torch.cat([kept, run[alive]])
    return kept


def onnx_survivors(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    most, limit = torch.tensor([2**31 - 1]), torch.tensor([threshold])
    inputs = [boxes.float()[None], scores.float()[None, None], most, limit]
    # Only `nonzero` can give the tracer a new size, and the node that it makes is dropped unused.
    shape = scores.nonzero().shape[0], 3
    found = torch.onnx.ops.symbolic("NonMaxSuppression", inputs, dtype=torch.int64, shape=shape)
    return found[:, 2]
