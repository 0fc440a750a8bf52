"""Other programs' models and files: the Hub, PyTorch, NumPy's archives, and exports for C."""
