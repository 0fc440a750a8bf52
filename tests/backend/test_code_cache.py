import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilewright.compiler.runtime import cache


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    cache.fingerprint()  # Its own entry goes elsewhere.
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))


def entries():
    return [path for path in cache.CODE.folder.rglob("*") if path.is_file()]


def test_an_entry_is_built_once():
    assert cache.fetch(cache.digest("a"), lambda: b"first") == b"first"
    assert cache.fetch(cache.digest("a"), lambda: b"second") == b"first"


def test_keys_differ_with_their_parts_and_with_the_compiler(monkeypatch):
    keys = {cache.digest("a", "b"), cache.digest("ab"), cache.digest("b", "a")}
    monkeypatch.setattr(cache, "fingerprint", lambda: b"another version")
    assert len(keys | {cache.digest("ab")}) == 4


def test_the_fingerprint_follows_the_sources_and_reads_them_once(tmp_path, monkeypatch):
    def fingerprint():
        monkeypatch.setattr(cache, "_LOADED", cache._installation())
        return cache.fingerprint.__wrapped__()

    assert {"lookup.py", "pool.ll", "pipeline.py"} <= {os.path.basename(p) for p in cache._sources(*cache._SOURCES)}
    source = tmp_path / "pass.py"
    source.write_text("one")
    monkeypatch.setattr(cache, "_SOURCES", [tmp_path])
    first = fingerprint()
    os.utime(source, (0, 0))
    assert fingerprint() == first
    source.write_text("three")
    assert not cache.is_as_loaded()
    second = fingerprint()
    monkeypatch.setattr(Path, "read_bytes", None)
    assert first != second == fingerprint()


def test_others_may_read_an_entry_by_its_name_but_neither_list_nor_write():
    usual = os.umask(0)
    try:
        cache.fetch(cache.digest("a"), lambda: b"first")
    finally:
        os.umask(usual)
    (path,) = entries()
    assert [each.stat().st_mode & 0o777 for each in (path, *path.parents[:3])] == [0o644, 0o711, 0o711, 0o711]


@pytest.mark.parametrize("expose", [lambda path: path.chmod(0o666), lambda path: os.chown(path, 54321, -1)])
def test_an_entry_that_another_user_could_have_written_is_replaced(expose):
    key = cache.digest("a")
    cache.fetch(key, lambda: b"first")
    try:
        expose(*entries())
    except PermissionError:
        pytest.skip("only root can give a file away")
    assert "another user" in cache.CODE.denial(key)
    assert cache.fetch(key, lambda: b"second") == b"second"
    assert cache.fetch(key, lambda: b"third") == b"second"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"?" + b[1:], lambda b: b"?" + b])
def test_a_damaged_entry_is_built_again(damage):
    key = cache.digest("a")
    cache.fetch(key, lambda: b"first")
    (path,) = entries()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch(key, lambda: b"second") == b"second"
    assert cache.fetch(key, lambda: b"third") == b"second"


def test_an_entry_under_another_key_is_not_believed():
    cache.fetch("0" * 64, lambda: b"first")
    (path,) = entries()
    path.rename(path.with_name("0" * 63 + "1"))
    assert cache.fetch("0" * 63 + "1", lambda: b"second") == b"second"


def test_a_folder_that_cannot_be_written_is_harmless(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert cache.fetch(cache.digest("a"), lambda: b"built") == b"built"


def test_a_user_without_a_home_has_no_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE", "~nobody-of-this-name/cache")
    assert cache.fetch(cache.digest("a"), lambda: b"built") == b"built"
    assert not list(tmp_path.iterdir())


def test_concurrent_writers_leave_whole_entries():
    def fetch(number):
        return cache.fetch(cache.digest(str(number // 8)), lambda: bytes([number // 8]) * 100_000)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(fetch, range(64))) == [bytes([number // 8]) * 100_000 for number in range(64)]
    assert len(entries()) == 8


def test_what_was_used_longest_ago_makes_room_and_foreign_files_stay(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "14")  # Each folder of code may hold 3584 bytes.
    keys = [f"{number:064x}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.fetch(key, lambda: bytes(1000))
        os.utime(cache.CODE.folder / "00" / key, (age, age))
    (cache.CODE.folder / "00" / "notes.txt").write_bytes(bytes(10_000))
    cache.fetch(keys[0], lambda: b"")
    cache.fetch(keys[3], lambda: bytes(1000))
    assert {path.name for path in entries()} == {keys[0], keys[2], keys[3], "notes.txt"}
