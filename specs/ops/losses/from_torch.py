"""For `[stands_for]`."""


def reduction_of(number: int) -> str:
    return ("none", "mean", "sum")[number]
