"""Padding that a torch convolution cannot add by itself."""


def odd_padding(before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """For `F.pad`: the zeros that each axis needs at its end, beyond those at both ends."""
    ends = zip(before[::-1], after[::-1], strict=True)
    return [side for start, end in ends for side in (0, end - start)]
