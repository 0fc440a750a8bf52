"""ONNX loading and validation, and the translation of its operators to graphs."""
