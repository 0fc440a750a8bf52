"""Builds a tiny seeded decoder, and records the logits that Transformers and onnxruntime-genai give along a text.

    python peer_logits.py FAMILY PRECISION FOLDER

It runs in the environment of benchmarks/requirements.txt.
"""

import os
import runpy
import sys
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")

import numpy as np
import onnxruntime_genai as genai
import torch
import transformers as tf
from tokenizers import Tokenizer, models

VOCABULARY, CONTEXT = 160, 512  # The builder takes any layer as wide as the vocabulary for the last.
ENDS = [150, 151, 152, 153, 420, 421, 422]  # A prompt, tokens, a long second turn, and more tokens.
SIZES = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT, "hidden_size": 64, "intermediate_size": 96}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
FAMILIES = {
    "llama": lambda: tf.LlamaConfig(tie_word_embeddings=True, **SIZES),
    "qwen2": lambda: tf.Qwen2Config(**SIZES),
    "qwen3": lambda: tf.Qwen3Config(head_dim=32, **SIZES),
    "phi3": lambda: tf.Phi3Config(original_max_position_embeddings=CONTEXT, **SIZES),
    "gemma2": lambda: tf.Gemma2Config(head_dim=16, query_pre_attn_scalar=16, sliding_window=40, **SIZES),
}


def main(family, precision, folder):
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(FAMILIES[family](), attn_implementation="eager").eval()
    model.save_pretrained(folder / "source")
    words = Tokenizer(models.WordLevel({str(n): n for n in range(VOCABULARY)}, "0"))
    tf.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="2").save_pretrained(folder / "source")
    sys.argv[1:] = map(
        str, ["-i", folder / "source", "-o", folder, "-c", folder / "cache", "-p", precision, "-e", "cpu"]
    )
    genai.disable_telemetry_events()
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")

    text = torch.randint(3, VOCABULARY, [ENDS[-1]])
    with torch.no_grad():
        exact = model(text[None]).logits[0, np.subtract(ENDS, 1)].numpy()
    built = genai.Model(str(folder))
    generator, theirs = genai.Generator(built, genai.GeneratorParams(built)), []
    for start, end in zip([0, *ENDS], ENDS, strict=False):
        generator.append_tokens(text[start:end].tolist())
        theirs.append(generator.get_logits().ravel())
    np.savez(folder / "logits.npz", text=text.numpy(), ends=ENDS, transformers=exact, genai=theirs)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(genai.__file__).parent / "models"))  # The builder imports its own files by name.
    main(*sys.argv[1:3], Path(sys.argv[3]))
