"""Tilewright compiles ONNX models to tuned CPU code."""
