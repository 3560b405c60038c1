"""torch's elementwise functions, on vectors. Each keeps a NaN, and is right but for rounding."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional as F

from opspec.backend.freeze.graph.layers import Activation
from opspec.backend.freeze.native.code import Value

Formula = Callable[..., Value]

_LN2_HEAD = 0.693359375  # so few digits that its multiples are exact
_ROUNDER = 1.5 * 2**23 + 127  # a sum with this is whole, and its low bits are a float's exponent
# Abramowitz and Stegun, formula 7.1.26: erfc within 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC = 0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429


def exponential(x: Value) -> Value:
    """Below -88 it is 0, and from 88.4 infinite, a little sooner than float32 needs."""
    code = x.code
    x = code.choose(x < -88, code.floats(-88), code.choose(x > 89, code.floats(89), x))
    shifted = code.multiply_add(x, 1 / math.log(2), _ROUNDER)
    twos = shifted - _ROUNDER
    rest = code.multiply_add(twos, -_LN2_HEAD, x)
    rest = code.multiply_add(twos, _LN2_HEAD - math.log(2), rest)
    power = (shifted.cast("bitcast", code.words) << 23).cast("bitcast", code.vector)
    return _polynomial([1 / math.factorial(n) for n in range(8)], rest) * power


def same(x: Value) -> Value:
    return x


def either(flag: Value, yes: Value, no: Value) -> Value:
    return flag.code.choose(flag > 0, yes, no)


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    total = x.code.floats(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.code.multiply_add(total, x, coefficient)
    return total


def _relu(x: Value) -> Value:
    return x.code.choose(x < 0, x.code.floats(0), x)


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + exponential(x * -1))


def _silu(x: Value) -> Value:
    return x / (1 + exponential(x * -1))


def _gelu_by_tanh(x: Value) -> Value:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _gelu(x: Value) -> Value:
    z = x.code.choose(x < 0, x * -1, x) * math.sqrt(0.5)
    tail = 0.5 * _polynomial(_ERFC, 1 / (1 + _ERFC_SCALE * z)) * exponential(z * z * -1)
    return x * x.code.choose(x < 0, tail, 1 - tail)


ACTIVATIONS: dict[Activation, Formula] = {
    Activation(torch.relu, ()): _relu,
    Activation(torch.sigmoid, ()): _sigmoid,
    Activation(F.silu, ()): _silu,
    Activation(F.gelu, (("approximate", "none"),)): _gelu,
    Activation(F.gelu, (("approximate", "tanh"),)): _gelu_by_tanh,
}
ARITHMETIC: tuple[Formula, ...] = operator.add, operator.sub, operator.mul, operator.truediv
