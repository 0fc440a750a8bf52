"""The part of `onnxruntime.transformers` that Optimum needs to run a model. The tools come with ONNX Runtime only."""
