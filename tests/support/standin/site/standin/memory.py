"""Arrays in the card's memory, by address and cudnnDataType_t."""

import ctypes

import numpy as np

FLOAT, DOUBLE, HALF, BFLOAT16 = 0, 1, 2, 9
_STORED_AS = {FLOAT: "float32", DOUBLE: "float64", HALF: "float16", BFLOAT16: "uint16"}


def item_size(data_type):
    return np.dtype(_STORED_AS[data_type]).itemsize


def view(address, count, dtype):
    raw = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(raw, dtype)


def read(address, shape, data_type):
    """cuDNN takes a null address for zeros."""
    if not address:
        return np.zeros(shape)
    stored = view(address, int(np.prod(shape)), _STORED_AS[data_type])
    if data_type == BFLOAT16:
        stored = (stored.astype("uint32") << 16).view("float32")
    return stored.astype("float64").reshape(shape)


def write(address, values, data_type):
    if data_type == BFLOAT16:
        values = (values.astype("float32").view("uint32") + 0x8000) >> 16
    if address:
        view(address, values.size, _STORED_AS[data_type])[:] = values.ravel()
