"""What the laws of Keras need of torch."""

from ..keras.drawn import KerasDrawn
from ..keras.laws import LAWS as LAWS


class Drawn(KerasDrawn):
    BACK_END = "torch"
    GPU_SETTINGS = "torch.backends.cudnn.allow_tf32 = False"
    GRADIENTS = """
        def gradients(model, given):
            loss = sum(each.float().square().mean() for each in leaves(model(given)))
            return torch.autograd.grad(loss + 0 * sum(w.value.sum() for w in model.trainable_weights), [w.value for w in model.trainable_weights])"""
