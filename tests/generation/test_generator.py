import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, integers, onnx_runtime
from tiny_decoders import CONTEXT, VOCABULARY, built, expected_logits, exported
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import tilewright
from tilewright.base.errors import InputError, ModelError
from tilewright.cli.app import main
from tilewright.compiler.frontend.derived import with_outputs
from tilewright.compiler.frontend.load import load
from tilewright.interop.generation.sampling import Sampler

TEXT = integers(0, VOCABULARY, CONTEXT).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return built(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="module")
def generator(folder):
    return tilewright.Generator(folder, threads=2, records="ignore")


def check_turns(generator, tolerance):
    """A prompt, single tokens across a growth of the cache, a long turn, a changed end, and the whole context."""
    expected = expected_logits(generator.path, TEXT)
    for length in (9, 10, 11, 255, 256, 257, 690, 30, 30, 1, CONTEXT):
        logits = generator.logits(TEXT[:length])
        assert np.linalg.norm(logits - expected[length - 1]) < tolerance * np.linalg.norm(logits), length
    other = TEXT[:20] + TEXT[30:40]
    logits = generator.logits(other)
    assert np.linalg.norm(logits - expected_logits(generator.path, other)[-1]) < tolerance * np.linalg.norm(logits)
    assert generator.model.compiles <= 1
    assert len(generator.model.variants[0].legs[-1].linked.image.in_place) == 2


def test_a_builders_folder(generator):
    check_turns(generator, 0.02)


def test_a_builders_folder_with_a_window_in_float_arithmetic(tmp_path):
    check_turns(tilewright.Generator(built(tmp_path, window=40), max_error=0), 1e-4)


def test_an_optimum_folder(tmp_path):
    check_turns(tilewright.Generator(exported(tmp_path)), 1e-4)


def test_greedy_tokens_are_the_likeliest(generator):
    text = TEXT[:5]
    for token in generator.tokens(np.int32([text]), 6, stop_tokens=()):
        assert token == generator.logits(text).argmax()
        text.append(token)
    assert len(text) == 11


def test_a_turn_runs_only_its_new_tokens(generator, monkeypatch):
    answer = list(generator.tokens(TEXT[:40], 3, stop_tokens=()))
    lengths, run = [], generator.model.run

    def counting(inputs, out):
        lengths.append(inputs["input_ids"].size)
        return run(inputs, out)

    monkeypatch.setattr(generator.model, "run", counting)
    list(generator.tokens(TEXT[:40] + answer + TEXT[:4], 2, stop_tokens=()))
    assert lengths == [5, 1]


def test_texts_that_take_turns_do_not_disturb_each_other(generator):
    def streams():
        return [generator.tokens(TEXT[n : n + 1], 8, stop_tokens=(), temperature=2, seed=n) for n in (0, 1)]

    apart = [list(stream) for stream in streams()]
    assert list(zip(*streams(), strict=True)) == list(zip(*apart, strict=True))
    assert apart[0] != apart[1]


def test_where_a_text_ends(generator, tmp_path):
    tokens = list(generator.tokens(TEXT[:5], 12, stop_tokens=(), top_k=20, seed=0))
    stop, before = tokens[7], tokens[: tokens.index(tokens[7])]
    assert list(generator.tokens(TEXT[:5], 12, stop_tokens={stop}, top_k=20, seed=0)) == before
    own = tilewright.Generator(built(tmp_path, eos_token_id=stop), threads=2, records="ignore")
    assert list(own.tokens(TEXT[:5], top_k=20, seed=0)) == before
    assert len(list(generator.tokens(TEXT[:-2], 9, stop_tokens=()))) == 2
    assert not list(generator.tokens(TEXT[:5], 0))


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 1}, [2, 4, 1, 3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_p": 0.75}, [2, 4, 0, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
        ({"top_k": 9, "top_p": 1}, [2, 4, 1, 3]),
        ({"temperature": 1, "penalty": 2}, [2, 2, 1, 3]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(options, weights):
    sampler = Sampler(**{"temperature": None, "top_k": None, "top_p": None, "penalty": 1, "seed": 0} | options)
    counts = Counter(sampler.pick(np.log(np.float32([2, 4, 1, 3])), [1, 1]) for _ in range(1500))
    assert [counts[n] / 1500 for n in range(4)] == pytest.approx(np.divide(weights, sum(weights)), abs=0.035)


@pytest.mark.parametrize(
    ("prompt", "options", "complaint"),
    [
        ([], {}, "empty"),
        ("text", {}, "token ids"),
        ([[1], [2]], {}, "token ids"),
        ([1.5], {}, "token ids"),
        ([VOCABULARY], {}, "not among"),
        ([-1], {}, "not among"),
        ([*TEXT, 1], {}, f"{CONTEXT + 1} tokens.*holds {CONTEXT}"),
        (TEXT, {}, "fills"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty"),
        ([1], {"stop_tokens": 2}, "stop_tokens"),
    ],
)
def test_bad_calls_fail_before_the_first_token(generator, prompt, options, complaint):
    with pytest.raises(InputError, match=complaint):
        generator.tokens(prompt, **options)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: path / "missing", "not a folder"),
        (lambda path: path, "neither"),
        (lambda path: built(path, vision={}), "vision"),
        (lambda path: built(path, decoder={}), "incomplete"),
        (lambda path: built(path, decoder={"filename": "../model.onnx"}), "outside"),
        (lambda path: built(path, decoder={"filename": "model.onnx", "inputs": {"past_key_names": "k%d"}}), "takes"),
        (lambda path: exported(path, is_encoder_decoder=True), "encoder"),
    ],
)
def test_other_folders_are_refused(tmp_path, make, complaint):
    with pytest.raises(ModelError, match=complaint):
        tilewright.Generator(make(tmp_path))


def test_a_folder_is_tuned_in_both_phases(folder, default_log):
    report = tilewright.tune(folder, threads=1, trials=2, budget=900)
    assert [result.shapes["input_ids"] for result in report.results] == [(1, 64), (1, 1)]
    assert "tilewright.Generator(" in report.circumstances.code("log")
    logits = tilewright.Generator(folder, threads=1, records="require").logits(TEXT[:9])
    assert np.linalg.norm(logits - expected_logits(folder, TEXT[:9])[-1]) < 0.05 * np.linalg.norm(logits)


def test_outputs_that_nobody_asks_for_are_not_computed(folder):
    feeds = {"input_ids": np.int64([TEXT[:3]]), "attention_mask": np.ones((1, 3), np.int64)}
    feeds |= {f"past_key_values.0.{part}": np.zeros((1, 1, 0, 16), np.float32) for part in ("key", "value")}
    model = tilewright.compile(with_outputs(load(folder / "model.onnx"), ["present.0.value"]), inputs=feeds)
    assert_same(list(model.run(feeds).values()), onnx_runtime(onnx.load(folder / "model.onnx"), feeds)[2:])
    assert "attend" not in model.explain()


def generate(capsys, folder, *arguments):
    with pytest.raises(SystemExit) as end:
        main(["generate", str(folder), "--max-new-tokens", "9", "--threads", "2", "--records", "ignore", *arguments])
    return end.value.code, *capsys.readouterr()


def test_the_command_uses_the_tokenizer_and_the_chat_template(generator, tmp_path, capsys):
    letters = {chr(32 + n): n for n in range(VOCABULARY - 1)} | {"é": VOCABULARY - 1}
    tokenizer = Tokenizer(models.WordLevel(letters, "?"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Split("", "isolated"), decoders.Fuse()
    folder = built(tmp_path)
    assert "tokenizer.json" in generate(capsys, folder, "--prompt", "hi")[2]
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": template, "bos_token": {"content": "^"}})
    )
    for arguments, text in [(["--system", "be"], "^s:be;u:{{ 1 }};"), (["--raw"], "{{ 1 }}")]:
        expected = tokenizer.decode(list(generator.tokens(tokenizer.encode(text).ids, 9, top_k=9, seed=3)))
        sampling = "--top-k", "9", "--seed", "3"
        assert generate(capsys, folder, "--prompt", "{{ 1 }}", *sampling, *arguments) == (0, expected + "\n", "")
    (folder / "chat_template.jinja").write_text("{{ raise_exception('no chats') }}")
    status, _, error = generate(capsys, folder, "--prompt", "hi")
    assert status == 2 and "no chats" in error
