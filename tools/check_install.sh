#!/bin/sh
# Installs the last commit as users do, from a wheel and from git, and runs an example with each outside the checkout.
# The argument is a Python that has the `build` package.
set -eu

python=$1
repository=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TILEWRIGHT_DB="$scratch/tuning.db"

git clone --quiet "$repository" "$scratch/source"
"$python" -m build --outdir "$scratch/dist" "$scratch/source" > "$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
mkdir "$scratch/elsewhere"
cp "$scratch/source/examples/tune_schedules.py" "$scratch/elsewhere"
rm -rf "$scratch/source"
cd "$scratch/elsewhere"
for name in compiler db tuner; do
    echo "raise ImportError('a file of the user was taken for a part of Tilewright')" > "$name.py"
done

for requirement in "$scratch"/dist/*.whl "git+file://$repository"; do
    echo "== pip install $requirement"
    "$python" -m venv --clear "$scratch/venv"
    "$scratch/venv/bin/python" -m pip install --quiet "$requirement"
    "$scratch/venv/bin/tilewright" --version
    TILEWRIGHT_CACHE="$scratch/venv/cache" "$scratch/venv/bin/python" tune_schedules.py 1m
done

echo "== an export, with NumPy alone"
"$scratch/venv/bin/python" -c "import onnx.parser, tilewright
tilewright.export(onnx.parser.parse_model('<ir_version: 9, opset_import: [\"\": 18]> g (float x) => (float y) {y = Neg(x)}'), 'out')"
"$python" -m venv --clear "$scratch/venv"
"$scratch/venv/bin/python" -m pip install --quiet numpy
"$scratch/venv/bin/python" -m pip install --quiet --no-deps "$scratch"/dist/*.whl
"$scratch/venv/bin/python" -c "import tilewright; assert tilewright.load('out').run({'x': 2.0})['y'] == -2"
