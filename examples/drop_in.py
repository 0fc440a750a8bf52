"""Runs a library that was written for ONNX Runtime, unchanged, on Tilewright.

pip install magika
python examples/drop_in.py README.md examples/drop_in.py
"""

import sys

import tilewright.session

tilewright.session.install()  # In code of your own: import tilewright.session as ort

from magika import Magika  # noqa: E402

magika = Magika()
results = magika.identify_paths(sys.argv[1:] or [__file__])
for result in results:
    print(result.path, f"{result.output.label} {result.score:.3f}" if result.ok else result.status)
