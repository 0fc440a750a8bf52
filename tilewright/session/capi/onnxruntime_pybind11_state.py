"""Where ONNX Runtime keeps its errors and options."""

from tilewright.session.errors import *  # noqa: F403
from tilewright.session.options import *  # noqa: F403
