"""What the laws of Keras need of torch."""

from ..keras.drawn import KerasDrawn
from ..keras.laws import LAWS as LAWS


class Drawn(KerasDrawn):
    BACK_END = "torch"
    GPU_SETTINGS = "torch.backends.cudnn.allow_tf32 = False"
    GRADIENTS = """
        def gradients(model, given):
            loss = sum(each.float().square().mean() for each in leaves(model(given)))
            return [g for g in torch.autograd.grad(loss, [w.value for w in model.trainable_weights], allow_unused=True) if g is not None]"""
