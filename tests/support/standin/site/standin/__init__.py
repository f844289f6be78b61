"""The stand-in's half that runs in the framework's interpreter."""

import numpy as np


def as_tf32(values):
    """Rounded to 10 bits of mantissa, as tensor cores round the operands of a product."""
    bits = np.ascontiguousarray(values, "float32").view("uint32")
    return ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view("float32")


def as_bfloat16(values):
    bits = np.ascontiguousarray(values, "float32").view("uint32")
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view("float32")
