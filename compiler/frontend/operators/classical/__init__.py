"""The operators of `ai.onnx.ml`, which scikit-learn, XGBoost and LightGBM export to. Strings arrive as numbers."""

from tilewright.compiler.frontend.operators.classical import ensembles, features, linear, support_vectors  # noqa: F401
