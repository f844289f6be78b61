"""Models in plain `torch.nn`. Only traits.py may be imported without torch."""
