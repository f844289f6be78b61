"""What real cuDNN's descriptors say of a call: its shape, and where its values lie."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

import numpy as np

from . import memory, rnn

_TIME_MAJOR, _PACKED, _BATCH_MAJOR = range(3)  # cudnnRNNDataLayout_t
_FMA_MATH = 3
_MOST_ROWS = 2**16


class Call:
    def __init__(self, real, handle, descriptor, data):
        self._real, self._handle, self._descriptor = real, c_void_p(handle), c_void_p(descriptor)
        numbers, dropout = [c_int() for _ in range(12)], c_void_p()
        self._ask(
            "GetRNNDescriptor_v8", self._descriptor, *map(byref, numbers), byref(dropout), None
        )
        _, self.cell, _, two_way, _, self.data_type, _, math, *sizes = (n.value for n in numbers)
        self.inputs, self.units, self.outputs, self.layers = sizes
        self.directions = 1 + two_way
        self.allows_tf32 = self.data_type == memory.FLOAT and math != _FMA_MATH

        rate = c_float()
        if dropout:
            states_and_seed = byref(c_void_p()), byref(c_size_t())
            self._ask("GetDropoutDescriptor", dropout, self._handle, byref(rate), *states_and_seed)
        self.dropout = rate.value

        numbers, lengths = [c_int() for _ in range(5)], (c_int * _MOST_ROWS)()
        rest = _MOST_ROWS, lengths, byref(ctypes.c_double())
        self._ask("GetRNNDataDescriptor", c_void_p(data), *map(byref, numbers), *rest)
        _, self._layout, self.length, self.batch, _ = (number.value for number in numbers)
        self.packed = self._layout == _PACKED
        self.lengths = np.array(lengths[: self.batch])
        self._live = np.arange(self.length)[:, None] < self.lengths

    def _ask(self, function, *arguments):
        status = getattr(self._real, "cudnn" + function)(*arguments)
        assert not status, f"cudnn{function} gave {status}"

    def read_sequence(self, address, width):
        values = np.zeros((self.length, self.batch, width))
        if self.packed:
            values[self._live] = memory.read(address, (self._live.sum(), width), self.data_type)
            return values
        if self._layout == _BATCH_MAJOR:
            shape = self.batch, self.length, width
            values = memory.read(address, shape, self.data_type).swapaxes(0, 1)
        else:
            values = memory.read(address, values.shape, self.data_type)
        return np.where(self._live[..., None], values, 0)

    def write_sequence(self, address, values):
        if self.packed:
            values = values[self._live]
        elif self._layout == _BATCH_MAJOR:
            values = values.swapaxes(0, 1)
        memory.write(address, values, self.data_type)

    def read_states(self, h, c):
        count = self.layers * self.directions
        return (
            memory.read(h, (count, self.batch, self.outputs), self.data_type),
            memory.read(
                c * (self.cell == rnn.LSTM), (count, self.batch, self.units), self.data_type
            ),
        )

    def write_states(self, h, c, h_values, c_values):
        memory.write(h, h_values, self.data_type)
        memory.write(c * (self.cell == rnn.LSTM), c_values, self.data_type)

    def weight_indices(self, space, size):
        """For each layer and direction, `rnn.Weights` of indices into the weight space."""
        gates, found = rnn.GATES[self.cell], []
        for k in range(self.layers * self.directions):
            width = self.inputs if k < self.directions else self.directions * self.outputs
            shapes = [(self.units, width)] * gates + [(self.units, self.outputs)] * gates
            matrices, biases = zip(
                *(self._linear(space, size, k, *each) for each in enumerate(shapes)), strict=True
            )
            halves = matrices[:gates], matrices[gates:], biases[:gates], biases[gates:]
            projection = None
            if self.outputs != self.units:
                projection, _ = self._linear(space, size, k, 8, (self.outputs, self.units))
            found.append(rnn.Weights(*map(np.concatenate, halves), projection))
        return found

    def _linear(self, space, size, k, number, shape):
        layouts, addresses = (c_void_p(), c_void_p()), (c_void_p(), c_void_p())
        for layout in layouts:
            self._ask("CreateTensorDescriptor", byref(layout))
        self._ask(
            "GetRNNWeightParams",
            *(self._handle, self._descriptor, k, c_size_t(size), c_void_p(space), number),
            *(layouts[0], byref(addresses[0]), layouts[1], byref(addresses[1])),
        )
        for layout in layouts:
            self._ask("DestroyTensorDescriptor", layout)
        item = memory.item_size(self.data_type)
        matrix, bias = (((address.value or space) - space) // item for address in addresses)
        return matrix + np.arange(np.prod(shape)).reshape(shape), bias + np.arange(shape[0])
