import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tunecli import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNECLI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once():
    key = cache.key_of("a", {"b": 1})
    assert cache.get(key) is None
    assert cache.get_or_make(key, lambda: b"") == cache.get_or_make(key, pytest.fail) == b""
    assert cache.get(cache.key_of("a", {"b": 2})) is None


@pytest.mark.parametrize("spoil", [lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: b""])
def test_a_spoilt_entry_is_made_again(folder, spoil):
    cache.get_or_make(key := cache.key_of(1), lambda: b"content")
    (folder / key).write_bytes(spoil((folder / key).read_bytes()))
    assert cache.get_or_make(key, lambda: b"new") == cache.get_or_make(key, pytest.fail) == b"new"


def test_an_entry_serves_only_its_own_key_and_source(folder, monkeypatch):
    cache.put(key := cache.key_of(1), b"content")
    (folder / key).rename(folder / cache.key_of(2))
    assert cache.get(cache.key_of(2)) is None
    monkeypatch.setattr(cache, "_source_digest", lambda: "another")
    assert cache.key_of(1) != key


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    assert cache.get_or_make(cache.key_of(1), lambda: b"made") == b"made"


def test_a_reader_never_sees_a_part_of_an_entry(folder):
    key, contents = cache.key_of(1), [bytes([n]) * 100_000 for n in range(40)]
    seen = ThreadPoolExecutor(4).map(lambda x: cache.put(key, x) or cache.get(key), contents)
    assert set(seen) <= set(contents) and os.listdir(folder) == [key]


def test_the_entries_that_were_used_last_are_kept_and_other_files_too(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * 4096)
    keys = list(map(cache.key_of, range(4)))
    for n, key in enumerate(keys[:3]):
        cache.put(key, b"content")
        os.utime(folder / key, (n, n))
    (folder / "notes.txt").write_bytes(bytes(50_000))
    cache.get(keys[0])
    cache.put(keys[3], b"content")
    assert set(os.listdir(folder)) == {keys[0], *keys[2:], "notes.txt"}


def test_the_usual_folders(monkeypatch, tmp_path):
    monkeypatch.delenv("TUNECLI_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "tunecli"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.folder() == tmp_path / ".cache" / "tunecli"
