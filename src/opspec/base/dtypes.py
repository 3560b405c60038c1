"""The dtypes that ports can name."""

from collections.abc import Collection

from opspec.base.diagnostics import guess, listing, spellings

COMPUTE = "compute"
COMPLEX = "complex"  # the complex dtype of the plan's precision
COMPLEX_DTYPES = ("complex64", "complex128")
PLAN_DTYPES = ("float32", "float16", "bfloat16", "float64")
BYTES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "int64": 8,
    "int32": 4,
    "int16": 2,
    "int8": 1,
    "uint8": 1,
    "bool": 1,
    "complex64": 8,
    "complex128": 16,
}
REAL_DTYPES = tuple(name for name in BYTES if name not in COMPLEX_DTYPES)
# The numbers that torch combines with a tensor of the dtype. It subtracts from bytes by wrapping.
INTEGER_RANGES = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    "uint8": (-255, 255),
    "bool": (0, 1),
}
# torch's own short names, and the ones that training scripts use.
_OTHER_NAMES = {
    **{"half": "float16", "float": "float32", "double": "float64"},
    **{"short": "int16", "int": "int32", "long": "int64"},
    **{"cfloat": "complex64", "cdouble": "complex128"},
    **{"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"},
    **{"f16": "float16", "f32": "float32", "f64": "float64", "i32": "int32", "i64": "int64"},
}
# Ports of one op that name the same family carry the same dtype.
FAMILIES = {
    "float": PLAN_DTYPES,
    "index": ("int64", "int32"),
    "number": tuple(name for name in REAL_DTYPES if name != "bool"),
    "ordered": REAL_DTYPES,
    "inexact": (*PLAN_DTYPES, *COMPLEX_DTYPES),
    "numeric": tuple(name for name in BYTES if name != "bool"),
    "any": tuple(BYTES),
}
# An output's `:any.total` is the dtype of the inputs' family `any`, changed by the table `total`.
DERIVED = {
    "total": dict.fromkeys(INTEGER_RANGES, "int64"),
    "float": dict.fromkeys(INTEGER_RANGES, "float32"),
    "real": {"complex64": "float32", "complex128": "float64"},
}


def dtype_name(dtype: object) -> str:
    """`float16`, from that text, from `half` or from `torch.float16`."""
    name = str(dtype).removeprefix("torch.")
    return _OTHER_NAMES.get(name, name)


def in_plan(word: str, compute: str) -> str:
    """What a word stands for in a plan of this dtype. Few ops take complex halves."""
    if word == COMPLEX:
        return "complex128" if compute == "float64" else "complex64"
    return compute if word == COMPUTE else word


def weight_dtype(declared: str | None, compute: str) -> str:
    return in_plan(COMPLEX if declared in COMPLEX_DTYPES else declared or COMPUTE, compute)


def dtype_advice(word: str, allowed: Collection[str]) -> tuple[str, ...]:
    """The dtype that `word` means. A real one that is not allowed is no misspelling of another."""
    name = dtype_name(word.lower().rpartition(".")[2])
    choose = f"use {listing(allowed, 'or')}"
    if name in allowed:
        return guess(word, spellings(name, [name]), choose)
    is_real = name in BYTES or name.startswith(("uint", "float8", "fp8", "complex", "qint"))
    return guess(word, {} if is_real else spellings(name, allowed), choose)
