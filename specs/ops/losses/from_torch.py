"""For `[stands_for]`."""


def reduction_of(number):
    return ("none", "mean", "sum")[number]
