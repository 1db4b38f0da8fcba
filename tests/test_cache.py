import os
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest

from tunecli import TunecliWarning, cache
from tunecli.errors import warn


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNECLI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once():
    key = cache.key_of("a", {"b": 1})
    assert cache.get(key) is None
    assert cache.get_or_make(key, lambda: b"") == cache.get_or_make(key, pytest.fail) == b""
    assert cache.get(cache.key_of("a", {"b": 2})) is None


def replaced_by(make):
    return lambda entry: (entry.unlink(), make(entry))


def linked(entry):
    entry.symlink_to(entry.rename(entry.with_name("elsewhere")))


SPOILERS = {
    "empty": lambda entry: entry.write_bytes(b""),
    "cut off": lambda entry: entry.write_bytes(entry.read_bytes()[:-1]),
    "changed": lambda entry: entry.write_bytes(entry.read_bytes().replace(b"content", b"contenu")),
    "a directory": replaced_by(os.mkdir),
    "a pipe": replaced_by(os.mkfifo),
    "a link": linked,
    "open to others": lambda entry: entry.chmod(0o666),
}


@pytest.mark.parametrize("how", SPOILERS)
def test_a_spoilt_entry_is_made_again(folder, how):
    cache.get_or_make(key := cache.key_of(1), lambda: b"content")
    SPOILERS[how](folder / key)
    assert cache.get_or_make(key, lambda: b"new") == cache.get_or_make(key, pytest.fail) == b"new"


def test_another_users_entry_is_not_trusted(folder, monkeypatch):
    cache.put(key := cache.key_of(1), b"content")
    owner = os.geteuid() or 1000  # Entries of root are trusted.
    os.chown(folder / key, owner, -1)
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    assert cache.get(key) is None


def test_the_warnings_of_making_an_entry_are_given_each_time():
    for make in (lambda: warn("mind this"), pytest.fail):
        with pytest.warns(TunecliWarning, match="mind this"):
            cache.get_or_make(cache.key_of(1), make)


def test_a_lock_is_waited_for_until_its_holder_dies_or_patience_ends(folder):
    key = cache.key_of(1)
    script = f"from tunecli import cache\nwith cache.lock({key!r}, 0): print(flush=True); input()"

    def take(patience):
        with cache.lock(key, patience):
            pass

    with Popen([sys.executable, "-c", script], stdin=PIPE, stdout=PIPE) as holder:
        holder.stdout.readline()
        waiting = ThreadPoolExecutor().submit(take, 600)
        take(0.1)
        assert not waiting.done()
        holder.kill()
    waiting.result(timeout=60)
    assert os.listdir(folder) == []


def test_an_entry_serves_only_its_own_key_python_and_source(folder, monkeypatch):
    cache.put(key := cache.key_of(1), b"content")
    (folder / key).rename(folder / cache.key_of(2))
    assert cache.get(cache.key_of(2)) is None
    with monkeypatch.context() as other_python:
        other_python.setattr(sys.implementation, "cache_tag", "another")
        assert cache.key_of(1) != key
    monkeypatch.setattr(cache, "_source_digest", lambda: "another")
    assert cache.key_of(1) != key


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    with cache.lock(key := cache.key_of(1), 600):
        assert cache.get_or_make(key, lambda: b"made") == b"made"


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
