"""Writes keras.onnx by the documented route, and Keras's own result to keras.npz. Needs tensorflow and tf2onnx."""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
image = keras.Input((12, 12, 3), name="x")
norm = layers.BatchNormalization(beta_initializer="random_normal", moving_mean_initializer="random_normal")
stem = layers.ReLU(6)(norm(layers.Conv2D(16, 3, padding="same")(image)))
small = layers.SeparableConv2D(16, 3, padding="same", activation="swish")(layers.MaxPool2D()(stem))
gate = layers.Dense(16, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(small))
joined = layers.Concatenate()([layers.UpSampling2D()(small * gate), stem])
rows = layers.Reshape((6, 48))(layers.Conv2D(8, 3, 2, padding="same")(layers.LayerNormalization()(joined)))
model = keras.Model(image, layers.Dense(5)(layers.GRU(4)(rows)))

x = np.random.default_rng(0).standard_normal((2, 12, 12, 3), np.float32)
np.savez(Path(__file__).with_name("keras.npz"), x=x, y=model(x))
with tempfile.TemporaryDirectory() as folder:
    model.export(folder)
    convert = [sys.executable, "-m", "tf2onnx.convert", "--saved-model", ".", "--output"]
    subprocess.run([*convert, Path(__file__).resolve().with_name("keras.onnx")], cwd=folder, check=True)
