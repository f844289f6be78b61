"""What the laws of Keras need of TensorFlow."""

from ..keras.drawn import KerasDrawn
from ..keras.laws import LAWS as LAWS


class Drawn(KerasDrawn):
    BACK_END = "tensorflow"
    COMPILERS = ("predict", "function", "function", "XLA", "export")
    LEFT_OUT = ("data_format",)  # on a CPU, every such convolution is compiled anew by XLA
    GPU_SETTINGS = "tensorflow.config.experimental.enable_tensor_float_32_execution(False)"
    GRADIENTS = """
        def gradients(model, given):
            with tensorflow.GradientTape() as tape: loss = sum(ops.mean(ops.cast(each, "float32") ** 2) for each in leaves(model(given)))
            return [*map(tensorflow.convert_to_tensor, tape.gradient(loss, [w.value for w in model.trainable_weights], unconnected_gradients="zero"))]"""
