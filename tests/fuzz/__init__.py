"""Random ONNX graphs, compared with ONNX Runtime. `python -m fuzz --help`, from tests/, runs any range of seeds."""
