"""Writes models of many families as ONNX files, each with sample inputs, for check_zoo.py.

    python benchmarks/zoo.py FOLDER [NAME ...]

A model is NAME.onnx, and its samples are NAME.0.npz, NAME.1.npz and so on. Like make_models.py, this needs
benchmarks/requirements.txt. Weights are the published ones, except where a name ends in "seeded".
"""

import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import transformers as tf
from huggingface_hub import hf_hub_download
from make_models import FirstOutput, Inputs, calibrated, normal, tokens
from safetensors.torch import load_file
from torch import nn

Exporter = Literal["dynamo", "torchscript"]
Builder = Callable[[Path], list[Inputs]]
BUILDERS: dict[str, Builder] = {}


def model(builder: Builder) -> Builder:
    BUILDERS[builder.__name__] = builder
    return builder


def export(
    path: Path, module: nn.Module, exporter: Exporter, samples: list[Inputs], outputs: Sequence[str] = ("output",)
) -> list[Inputs]:
    """The dimensions in which the first and the last sample differ stay free. Those that differ alike are one."""
    first, last = samples[0], samples[-1]
    free = {name: np.flatnonzero(np.not_equal(first[name].shape, last[name].shape)).tolist() for name in first}
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free.values())
        options = {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        labels = {
            name: [f"from_{a}_to_{b}" for a, b in zip(first[name].shape, last[name].shape, strict=True)]
            for name in first
        }
        options = {"dynamic_axes": {name: {axis: labels[name][axis] for axis in free[name]} for name in first}}
    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(value) for value in first.values()),
        path,
        input_names=list(first),
        output_names=list(outputs),
        opset_version=18,
        dynamo=exporter == "dynamo",
        **options,
    )
    return samples


def export_first_output(
    path: Path, module: nn.Module, exporter: Exporter, samples: list[Inputs], **fixed: object
) -> list[Inputs]:
    return export(path, FirstOutput(module, list(samples[0]), **fixed), exporter, samples)


def images(*sizes: tuple[int, int, int]) -> list[Inputs]:
    return [{"pixel_values": normal(batch, 3, height, width)} for batch, height, width in sizes]


def sentences(batch: int, length: int) -> Inputs:
    """Each sentence is padded by two tokens more than the one before."""
    mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
    return {"input_ids": tokens(batch * length).reshape(batch, length), "attention_mask": mask.astype(np.int64)}


class CachedDecoder(nn.Module):
    """A language model whose keys and values are plain inputs and outputs."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, *past = values
        cache = tf.DynamicCache(config=self.inner.config)
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        logits = self.inner(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class Detector(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.inner(*values)
        return result.logits, result.pred_boxes


def load_detr() -> nn.Module:
    """The published backbone's weights have timm's names. Transformers' own ResNet takes them, and needs no timm."""
    name = "facebook/detr-resnet-50"
    config = tf.DetrConfig(backbone_config=tf.ResNetConfig(out_features=["stage4"]), num_labels=91)
    net = tf.DetrForObjectDetection.from_pretrained(name, config=config)
    published = load_file(hf_hub_download(name, "model.safetensors"))

    def published_name(key: str) -> str:
        key = key.replace("embedder.embedder", "layer.0").replace("shortcut.convolution", "downsample.0")
        key = key.replace("shortcut.normalization", "downsample.1")
        key = re.sub(r"encoder.stages.(\d).layers", lambda match: f"layer{int(match[1]) + 1}", key)
        key = re.sub(r"layer\.(\d).convolution", lambda match: f"conv{int(match[1]) + 1}", key)
        key = re.sub(r"layer\.(\d).normalization", lambda match: f"bn{int(match[1]) + 1}", key)
        return f"model.backbone.conv_encoder.model.{key}"

    backbone = net.model.backbone.model
    backbone.load_state_dict({key: published[published_name(key)] for key in backbone.state_dict()})
    return net


@model
def detr(path: Path) -> list[Inputs]:
    return export(path, Detector(load_detr()), "torchscript", images((1, 160, 192), (1, 131, 227)), ["logits", "boxes"])


@model
def smollm2(path: Path) -> list[Inputs]:
    """The last sample is a prompt with an empty cache, from which tokens can be generated."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    net = tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    parts = [f"{layer}.{part}" for layer in range(net.config.num_hidden_layers) for part in ("key", "value")]

    def step(ids: np.ndarray, past: int) -> Inputs:
        cached = normal(1, net.config.num_key_value_heads, past, net.config.head_dim)
        mask = np.ones((1, past + ids.shape[1]), np.int64)
        return {"input_ids": ids, "attention_mask": mask} | {f"past.{part}": cached.copy() for part in parts}

    prompt = tf.AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="np").input_ids
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    return export(path, CachedDecoder(net), "torchscript", [step(tokens(7), 4), step(prompt, 0)], outputs)


@model
def t5(path: Path) -> list[Inputs]:
    """The encoder with the decoder."""
    net = tf.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    samples = [sentences(2, 12) | {"decoder_input_ids": tokens(10).reshape(2, 5)}]
    samples += [sentences(3, 21) | {"decoder_input_ids": tokens(27).reshape(3, 9)}]
    return export_first_output(path, net, "torchscript", samples, use_cache=False)


@model
def kokoro(path: Path) -> list[Inputs]:
    """Text to speech, as published, with a seeded voice."""
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), path)
    phonemes = [[0, 50, 83, 54, 156, 57, 135, 0], [0, 50, 156, 43, 102, 0]]
    voice = {"style": 0.1 * normal(1, 256), "speed": np.ones(1, np.float32)}
    return [{"input_ids": np.array([ids])} | voice for ids in phonemes]


@model
def wav2vec2(path: Path) -> list[Inputs]:
    net = tf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return export_first_output(path, net, "torchscript", [{"input_values": normal(1, n)} for n in (8000, 11111)])


@model
def dinov2(path: Path) -> list[Inputs]:
    """The position embeddings are resized to the image, bicubically."""
    net = tf.Dinov2Model.from_pretrained("facebook/dinov2-small")
    return export_first_output(path, net, "torchscript", images((1, 112, 112), (1, 84, 140)))


@model
def mpnet(path: Path) -> list[Inputs]:
    net = tf.MPNetModel.from_pretrained("sentence-transformers/all-mpnet-base-v2")
    return export_first_output(path, net, "torchscript", [sentences(2, 12), sentences(3, 21)])


@model
def distilbert(path: Path) -> list[Inputs]:
    net = tf.AutoModelForQuestionAnswering.from_pretrained("distilbert/distilbert-base-cased-distilled-squad")
    return export_first_output(path, net, "dynamo", [sentences(2, 12), sentences(3, 21)])


@model
def roberta(path: Path) -> list[Inputs]:
    net = tf.RobertaModel.from_pretrained("FacebookAI/roberta-base", add_pooling_layer=False)
    return export_first_output(path, net, "torchscript", [sentences(2, 12), sentences(3, 21)])


@model
def whisper_decoder(path: Path) -> list[Inputs]:
    net = tf.WhisperModel.from_pretrained("openai/whisper-tiny").decoder
    samples = [{"input_ids": tokens(n), "encoder_hidden_states": normal(1, 10 * n, 384)} for n in (5, 9)]
    return export_first_output(path, net, "dynamo", samples, use_cache=False)


@model
def convnext_seeded(path: Path) -> list[Inputs]:
    config = tf.ConvNextV2Config(hidden_sizes=[24, 48, 96, 192], depths=[1, 1, 2, 1], num_labels=100)
    net = tf.ConvNextV2ForImageClassification(config)
    return export_first_output(path, net, "dynamo", images((2, 96, 96), (3, 64, 130)))


@model
def swin_seeded(path: Path) -> list[Inputs]:
    config = tf.SwinConfig(image_size=112, embed_dim=48, depths=[2, 2], num_heads=[3, 6], num_labels=100)
    net = tf.SwinForImageClassification(config)
    return export_first_output(path, net, "torchscript", images((2, 112, 112), (3, 112, 112)))


@model
def efficientnet_seeded(path: Path) -> list[Inputs]:
    config = tf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=0.5, hidden_dim=1280, num_labels=100)
    net = calibrated(tf.EfficientNetForImageClassification(config), normal(4, 3, 96, 96))
    return export_first_output(path, net, "torchscript", images((2, 96, 96), (3, 96, 96)))


@model
def segformer_seeded(path: Path) -> list[Inputs]:
    net = tf.SegformerForSemanticSegmentation(tf.SegformerConfig(depths=[1, 1, 1, 1], num_labels=20))
    return export_first_output(path, net, "torchscript", images((2, 96, 96), (3, 64, 130)))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or BUILDERS:
        if not (folder / f"{name}.0.npz").exists():
            torch.manual_seed(0)
            for number, sample in enumerate(BUILDERS[name](folder / f"{name}.onnx")):
                np.savez(folder / f"{name}.{number}.npz", **sample)
            print("wrote", name, flush=True)


if __name__ == "__main__":
    main()
