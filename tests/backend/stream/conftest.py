import itertools

import pytest
import torch

import opspec


def _streamed(model, chunks, lengths, axis=1, out_axis=None, **context):
    """The outputs for `chunks`, cut into runs of `lengths` for as long as they last."""
    session, outputs, start = opspec.stream(model, **context), [], 0
    total = next(iter(chunks.values())).shape[axis]
    for length in itertools.cycle(lengths):
        length = min(length, total - start)
        outputs.append(session(**{n: x.narrow(axis, start, length) for n, x in chunks.items()}))
        if (start := start + length) == total:
            return torch.cat(outputs, axis if out_axis is None else out_axis)


@pytest.fixture
def streamed():
    return _streamed


@pytest.fixture
def agrees():
    """Holds sessions to the whole pass: by single positions, and by uneven chunks."""

    def check(model, chunks, axis=1, out_axis=None, **context):
        expected = model.eval()(**chunks, **context)
        for lengths in ([1], [5, 1, 0, 3, 1, 1, 18]):
            found = _streamed(model, chunks, lengths, axis, out_axis, **context)
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)

    return check
