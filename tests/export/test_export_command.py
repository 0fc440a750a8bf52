"""What `tilewright export` refuses, and what it leaves of a folder."""

import json
from pathlib import Path

import onnx
import pytest
from onnx_models import floats, parse

import tilewright
from tilewright import TilewrightError
from tilewright.cli.app import main

NEGATE = "g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Gives the exit status, and what was printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(NEGATE), "my-net.v2.onnx")

    def run(options):
        with pytest.raises(SystemExit) as end:
            main(["export", "my-net.v2.onnx", *options.split()])
        return end.value.code, "".join(capsys.readouterr()[: 1 if "--json" in options else 2])

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_it_writes_what_it_lists_for_the_sizes_that_were_asked(export):
    status, printed = export("-o a/b --shape x=1..4x3 --json")
    assert status == 0
    assert set(json.loads(printed)["files"]) == {f"a/b/{name}" for name in contents("a/b")}
    assert set(contents("a/b")) == {"my_net_v2.o", "my_net_v2.h", "my_net_v2.weights", "example.c", "export.json"}
    model = tilewright.load("a/b")
    assert [model.run({"x": floats(n, 3)})["y"].shape for n in (1, 4)] == [(1, 3), (4, 3)]
    with pytest.raises(TilewrightError, match="not exported for"):
        model.run({"x": floats(0, 3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--name 3d", "cannot be the prefix"),
        ("--name ../x", "cannot be the prefix"),
        ("--name sem", "is taken"),
        ("--freestanding --threads 2", "one thread"),
        ("--target wasm32-simd128 --threads 2", "one thread"),
        ("--target z80", "no target named"),
        ("--shape x=1;2x3", "no input name with a shape"),
        ("--shape x=1,2x3", "export takes one shape"),
        ("--max-error -1", "max_error must be"),
        ("--shape x=4..1x3", "is no shape"),
        ("--shape x=1x3 --shape x=2x3", "one shape"),
        ("--shape x=anyx4", "must have the shape"),
        ("--shape z=1", "no input named"),
        ("--records require", "records are required"),
        ("--db missing.db", "missing.db"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(export, options, message):
    status, printed = export(f"-o out {options}")
    assert status == 2 and message in printed
    assert not Path("out").exists()


def test_an_export_replaces_only_an_earlier_one_of_its_name(export):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    assert export("-o out --shape x=2x3 --shared")[0] == 0
    assert export("-o out --shape x=5x3")[0] == 0
    before = contents("out")
    assert before["notes.txt"] == b"mine" and "libmy_net_v2.so" not in before
    assert tilewright.load("out").run({"x": floats(5, 3)})["y"].shape == (5, 3)
    assert "holds the export of 'my_net_v2'" in export("-o out --name other")[1]
    assert contents("out") == before
    Path("out/example.c").write_text("my program")
    assert "has been edited" in export("-o out")[1]


@pytest.mark.parametrize("file", ["out", "out/example.c", "out/my_net_v2.h", "out/export.json"])
def test_a_file_of_the_users_stays(export, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("mine")
    assert export("-o out")[0] == 2
    assert Path(file).read_text() == "mine"


@pytest.mark.parametrize(("compiler", "message"), [("false", "the linker failed"), ("absent-cc", "no 'absent-cc'")])
def test_a_failed_link_leaves_the_earlier_export_whole(export, monkeypatch, compiler, message):
    export("-o out --shape x=2x3")
    before = contents("out")
    monkeypatch.setenv("CC", compiler)
    status, printed = export("-o out --shape x=3x3 --shared")
    assert status == 2 and message in printed
    assert contents("out") == before


def test_the_weights_of_another_build_of_the_same_model_are_refused(export):
    export("-o one --shape x=2x3")
    export("-o two --shape x=3x3")
    Path("two/my_net_v2.weights").replace("one/my_net_v2.weights")
    with pytest.raises(TilewrightError, match="do not belong to this build"):
        tilewright.load("one")


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("g (float[2, 3, 4, 5] x, int64[1] a) => (float[] y) { y = ReduceSum(x, a) }", "each value that it reads"),
        ("g (float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }", "give sample `inputs`"),
        ("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }", "the input 'x' is a sequence"),
        ("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }", "the output 'y' is a sequence"),
        ("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }", "the input 'x' is an optional"),
        ("g (float[] x) => (float[] y) { y = Neg(x) }", "rank of its input 'x'"),
        ("g (float[a, b, c, d, e] x) => (float[] y) { y = Neg(x) }", "has 5: 'a', 'b', 'c', 'd', 'e'"),
        (
            "g (float[n] x) => (int64 y) { s = SplitToSequence(x)  y = SequenceLength(s) }",
            "other code for each value of 'n'",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(tmp_path, graph, message):
    with pytest.raises(TilewrightError, match=message):
        tilewright.export(parse(graph), tmp_path / "out")
    assert not (tmp_path / "out").exists()
