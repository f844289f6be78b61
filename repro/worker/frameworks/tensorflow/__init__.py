"""Models in Keras 2 or 3 on TensorFlow. Only traits.py may be imported without it."""
