"""The dtypes that ports can name."""

COMPUTE = "compute"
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
}
# Ports of one op that name the same family carry the same dtype.
FAMILIES = {
    "float": PLAN_DTYPES,
    "index": ("int64", "int32"),
    "number": tuple(name for name in BYTES if name != "bool"),
    "any": tuple(BYTES),
}


def dtype_name(dtype: object) -> str:
    """`float16`, from that text or from `torch.float16`."""
    return str(dtype).removeprefix("torch.")
