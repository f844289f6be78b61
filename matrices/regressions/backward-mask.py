"""A layer with go_backwards reverses its output, but not the mask that it hands to the next."""

import sys

import keras
import numpy as np

layer = keras.layers.GRU(3, go_backwards=True, return_sequences=True)
x, mask = np.ones((1, 4, 2), "float32"), np.array([[True, True, False, False]])
x, mask = map(keras.ops.convert_to_tensor, (x, mask))
has_data = keras.ops.convert_to_numpy(layer(x, mask=mask)).any(2)
handed_on = keras.ops.convert_to_numpy(layer.compute_mask(x, mask))
print("its output has data at", has_data, "and its mask says", handed_on)
sys.exit(int((has_data != handed_on).any()))
