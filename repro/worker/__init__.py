"""What runs in the framework's interpreter: Python 3.7, NumPy and the framework, nothing else."""
