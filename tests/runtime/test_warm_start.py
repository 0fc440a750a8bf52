import errno
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import floats, parse
from runtime_models import POSITIONS, TARGET, run_apart

import tilewright
from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.build import specialize
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime import cache

# Its weights take more than a file that is read at once, and the table's get a cache entry of their own.
LOOKUP = "g (int64[n] i) => (float[n, 8] y) { [lookup] rows = Gather(table, i)\n y = Add(rows, bias) }"
TABLE, BIAS, ROWS = floats(40_000, 8), floats(8), np.array([5, 39_999, 0])


@pytest.fixture(autouse=True)
def own_models(tmp_path, monkeypatch):
    """Kernels stay shared with other tests, which saves compiling them."""
    shelf = cache.Shelf(str(tmp_path / "models"), cache.MODELS.share, sharded=False)
    monkeypatch.setattr(cache, "MODELS", shelf)


@pytest.fixture
def traces(monkeypatch):
    calls, trace = [], specialize.trace
    monkeypatch.setattr(specialize, "trace", lambda *arguments: calls.append(None) or trace(*arguments))
    return calls


@pytest.fixture
def path(tmp_path):
    onnx.save(parse(LOOKUP, table=TABLE, bias=BIAS), tmp_path / "lookup.onnx")
    return tmp_path / "lookup.onnx"


def check(source, rows=ROWS, table=TABLE, **options):
    model = source if isinstance(source, CompiledModel) else tilewright.compile(source, **{"threads": 2} | options)
    np.testing.assert_array_equal(model.run({"i": rows})["y"], table[rows] + BIAS)
    return model


def entries():
    return sorted(cache.MODELS.folder.iterdir(), key=lambda entry: -entry.stat().st_size)


def overwrite_last_row(file):
    """In place, and as `cp -p` or `rsync -t` would: the size and the time of modification stay."""
    before, changed = file.stat(), TABLE.copy()
    changed[-1] = 7
    with file.open("r+b") as stream:
        stream.seek(file.read_bytes().index(TABLE[-1].tobytes()))
        stream.write(changed[-1].tobytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    return changed


@pytest.mark.parametrize("given", [lambda path: path, lambda path: path.read_bytes(), onnx.load])
def test_a_warm_start_neither_parses_nor_traces_at_any_size(path, given, traces, monkeypatch):
    check(given(path))
    monkeypatch.setattr("tilewright.compiler.frontend.parse.convert", None)
    model = check(given(path), rows=np.arange(77))
    assert len(traces) == 1
    with pytest.raises(InputError, match="node 'lookup'"):
        model.run({"i": [0, 40_000]})


@pytest.mark.parametrize("external", [False, True])
def test_weights_that_change_behind_the_same_size_and_time_are_noticed(path, external):
    onnx.save(onnx.load(path), path, save_as_external_data=external, location="weights.bin")
    check(path)
    check(path, table=overwrite_last_row(path.with_name("weights.bin") if external else path))


def test_a_model_never_mixes_old_weights_with_new_ones(path):
    original, model = path.read_bytes(), check(path)
    os.utime(path)
    check(model, rows=ROWS[:1])
    overwrite_last_row(path)
    check(model)
    model = tilewright.compile(path, threads=1)
    assert model.model.body
    path.write_bytes(original)
    with pytest.raises(ModelError, match="overwritten"):
        check(model)


def test_a_model_that_is_overwritten_before_it_is_parsed_says_so(path):
    check(path)
    model = check(path)
    overwrite_last_row(path)
    check(model)
    with pytest.raises(ModelError, match="overwritten"):
        check(model, rows=ROWS[:0])


def test_external_data_that_has_gone_is_reported(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    check(path)
    path.with_name("weights.bin").unlink()
    with pytest.raises(ModelError, match=r"weights\.bin"):
        check(path)


def test_another_setting_compiler_or_advice_compiles_again(path, traces, monkeypatch):
    def advised(identity):
        advice = Advice(default_advisor(TARGET, 2)({}).picker, identity=lambda: identity)
        check(CompiledModel(load(path), target=TARGET, threads=2, advisor=lambda _: advice))
        return len(traces)

    assert [advised(identity) for identity in ("a", "a", "b", None, None, "a")] == [1, 1, 2, 3, 4, 4]
    for options in ({}, {"threads": 1}, {"precision": "bf16"}, {"shapes": {"i": (3,)}}):
        check(path, **options)
    monkeypatch.setattr(cache, "fingerprint", lambda: b"another version")
    check(path)
    assert len(traces) == 9


def test_each_cold_compile_logs_its_reason(path, caplog, monkeypatch):
    def reason(*arguments, **options):
        caplog.clear()
        check(path, *arguments, **options)
        return caplog.text

    monkeypatch.setattr(cache, "CODE", cache.CODE._replace(name=str(path.with_name("code"))))
    caplog.set_level("INFO", "tilewright")
    assert "compiling 'lookup': the cache holds no model with these bytes" in reason()
    assert not reason()
    assert "no stored variant serves these sizes" in reason(ROWS[:0])
    assert "differs in the thread count\n" in reason(threads=1)
    assert "differs in its records\n" in reason(threads=1, records="ignore")
    entries()[0].unlink()
    assert "damaged" in reason()
    for entry in entries():
        entry.chmod(0o666)
    assert "another user could have written" in reason()


SERVE = """
import os, sys
import numpy as np
import tilewright.db.log, tilewright.session

if os.geteuid() == 0:
    os.setuid(54321)
rows = np.array([5, 7])
session = tilewright.InferenceSession({path!r}, threads=2, db={db!r})
(y,) = session.run(None, {{session.get_inputs()[0].name: rows}})
assert np.array_equal(y, tilewright.compile({path!r}, threads=2).run({{"i": rows}})["y"])
assert y.tolist() == {expected}
heavy = "onnx llvmlite sqlalchemy google tilewright.compiler.passes tilewright.compiler.build tilewright.tuner"
assert not set(heavy.split()) & set(sys.modules)
"""


def test_another_user_starts_warm_on_a_copy_of_the_log_and_imports_no_compiler(path, monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        image = Path(name)
        image.chmod(0o755)
        monkeypatch.setenv("TILEWRIGHT_CACHE", str(image / "cache"))
        monkeypatch.setenv("TILEWRIGHT_DB", str(image / "none.db"))
        monkeypatch.setattr(cache, "MODELS", cache.MODELS._replace(name="models"))
        cache.fingerprint.__wrapped__()
        log = Path(__file__).parents[1] / "db" / "formats" / "log-1.db"
        check(path)
        assert tilewright.InferenceSession(path, threads=2, db=shutil.copy(log, path.parent)).get_inputs()
        model, db = shutil.copy(path, image), shutil.copy(log, image)
        run_apart(SERVE.format(path=model, db=db, expected=(TABLE[[5, 7]] + BIAS).tolist()))


def test_variants_that_part_after_a_read_come_back_and_explain_themselves(traces):
    def start():
        model = tilewright.compile(parse(POSITIONS), threads=2)
        for x in np.float32([[0, 0, 0, 0], [1, 0, 1, 1], [0, 1, 0, 0], [0, 1, 1, 0]]):
            np.testing.assert_array_equal(model.run({"x": x})["y"], np.nonzero(x))
        return model

    cold, warm = start(), start()
    assert len(traces) == warm.compiles == 2
    assert [warm.explain(stage) for stage in ("summary", "loops")] == [cold.explain(s) for s in ("summary", "loops")]
    assert len(warm.profile({"x": floats(4)})) == len(cold.profile({"x": floats(4)}))


def test_ranges_come_back_whole(path, traces):
    for _ in range(2):
        model = check(path, shapes={"i": (range(9),)}, on_miss="error")
        check(model, rows=ROWS[:1])
        assert len(traces) == model.compiles == 2


def test_stored_and_new_variants_share_one_copy_of_a_weight(path):
    check(path)
    for _ in range(2):  # The second variant is new at first, and stored then.
        model = check(check(path), rows=ROWS[:1])
        blocks = {block for variant in model.variants for block in variant.legs[0].linked.blocks.values()}
        assert TABLE.nbytes <= sum(w.size for block in blocks for w in block.contents.values()) < 2 * TABLE.nbytes
    assert sum(entry.stat().st_size for entry in entries()) < 2 * TABLE.nbytes


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_each_damaged_entry_is_rebuilt_and_harms_no_running_model(path, traces, damage):
    check(path)
    running, stored = check(path), entries()
    assert len(stored) == 4
    count = 1
    for entry in stored:
        count += b"Header" not in entry.read_bytes()  # Without that one, the model is only parsed again.
        entry.write_bytes(damage(entry.read_bytes()))
        for source in (running, path, path):
            check(source)
        assert len(traces) == count
    shutil.rmtree(cache.MODELS.folder)
    check(running)


def test_the_cache_stays_within_its_limit_and_keeps_what_was_used_last(traces, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "3")
    for table in (TABLE, TABLE + 1, TABLE + 2, TABLE + 3, TABLE + 3):
        for entry in entries() if traces else ():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        check(parse(LOOKUP, table=table, bias=BIAS), table=table)
        assert sum(entry.stat().st_size for entry in entries()) <= 3 << 20
    assert len(traces) == 4


def test_a_limit_of_zero_stores_nothing_and_nonsense_is_refused(path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "0")
    check(path)
    assert not cache.MODELS.folder.exists()
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "lots")
    with pytest.raises(InputError, match="TILEWRIGHT_CACHE_MB"):
        check(path)


def test_a_full_disk_leaves_nothing_behind(path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    check(path)
    assert not entries()


def test_concurrent_writers_of_a_weight_leave_it_whole():
    def store_and_read(_):
        return cache.MODELS.write("0" * 32, TABLE.tobytes()) and cache.MODELS.read("0" * 32) == TABLE.tobytes()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(store_and_read, range(16)))
    assert len(entries()) == 1
