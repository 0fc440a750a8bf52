"""Compiles a model straight from the Hugging Face Hub, and shows its kernels.

pip install ".[hub]"
python examples/from_the_hub.py [hf://OWNER/REPOSITORY/FILE.onnx]
"""

import sys

import tilewright

if len(sys.argv) > 1:
    model = tilewright.compile(sys.argv[1])
else:
    model = tilewright.compile("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", shapes={"input_ids": (1, 128)})
print(model.explain())
