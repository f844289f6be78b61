"""Keep TensorFlow's variables and cuDNN's operations on the card, and do the rest on the CPU."""

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import resource_variable_ops as variables

CPU, GPU = "/device:CPU:0", "/device:GPU:0"
_apply_device_functions = ops.Graph._apply_device_functions
_init_from_args = variables.ResourceVariable._init_from_args
_ensure_initialized = context.Context.ensure_initialized
_cudnn_rnn = tf.raw_ops.CudnnRNNV3


def _place_operation(graph, operation):
    _apply_device_functions(graph, operation)
    tensors = *operation.inputs, *operation.outputs
    follows_a_variable = any(tensor.dtype == tf.resource for tensor in tensors)
    if operation.type.startswith("CudnnRNN"):
        operation._set_device(GPU)
    elif not (follows_a_variable or operation.type.endswith("PartitionedCall")):
        operation._set_device(CPU)


def _place_variable(self, initial_value=None, **named):
    value = initial_value() if callable(initial_value) else initial_value
    value = tf.convert_to_tensor(value, dtype=named.get("dtype"))
    with tf.device(GPU if value.dtype.is_floating else CPU):
        _init_from_args(self, initial_value=value, **named)


def _run_eagerly_on_the_cpu(self):
    first = not self._initialized
    _ensure_initialized(self)
    if first:
        self._set_device(CPU, tf.DeviceSpec.from_string(CPU))


def _cudnn_rnn_in_float32(**named):
    """TensorFlow casts bfloat16 for cuDNN with kernels of its own, which would do nothing here."""
    if named["input"].dtype != tf.bfloat16:
        return _cudnn_rnn(**named)
    for name in ("input", "input_h", "input_c", "params"):
        named[name] = tf.cast(named[name], tf.float32)
    *results, reserve, host_reserve = _cudnn_rnn(**named)
    return *(tf.cast(result, tf.bfloat16) for result in results), reserve, host_reserve


tf.raw_ops.CudnnRNNV3 = _cudnn_rnn_in_float32
ops.Graph._apply_device_functions = _place_operation
variables.ResourceVariable._init_from_args = _place_variable
context.Context.ensure_initialized = _run_eagerly_on_the_cpu

# These would compute where the variable is. Reading and assigning only copy.
_Variable = variables.ResourceVariable
_Variable.assign_add = lambda self, delta, *_, **__: self.assign(self.read_value() + delta)
_Variable.assign_sub = lambda self, delta, *_, **__: self.assign(self.read_value() - delta)
_Variable.scatter_add = lambda self, delta, *_, **__: self.assign_add(tf.convert_to_tensor(delta))
_Variable.scatter_sub = lambda self, delta, *_, **__: self.assign_sub(tf.convert_to_tensor(delta))
_Variable.sparse_read = lambda self, indices, name=None: tf.gather(self.read_value(), indices)
