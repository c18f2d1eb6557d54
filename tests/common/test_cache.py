"""A cache is only a cache. tests/containers/ starts the whole service on read-only and full file systems."""

import hashlib
import resource
import subprocess
import sys

import pytest
from service import environment, linux_only

from dcformer.common import files
from dcformer.common.jit import kernel

SAMPLE = """
from dcformer.common.jit import kernel

@kernel
def double(number):
    return 2 * number

print(double(21), "compiled" if double.stats.cache_misses else "loaded")
"""


def double(number):
    return 2 * number


def start():
    """What a new process would do for this kernel."""
    fresh = kernel(double)
    assert fresh(21) == 42
    return "compiled" if fresh.stats.cache_misses else "loaded"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "sample.py").write_text(SAMPLE)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "spoil",
    [lambda _: b"", lambda code: code[:-100], lambda code: code[:999] + bytes([code[999] ^ 1]) + code[1000:]],
    ids=["emptied", "cut short", "one bit"],
)
def test_a_damaged_kernel_is_compiled_again_and_replaced(cache, spoil):
    assert start() == "compiled"
    (file,) = (cache / "kernels").iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    assert [start(), start()] == ["compiled", "loaded"]


def test_each_signature_has_its_own_code(cache):
    for _ in range(2):
        assert [kernel(double)(number) for number in (1, 0.25)] == [2, 0.5]


def test_a_read_only_cache_is_read_and_nothing_is_written(cache, monkeypatch):
    start()
    monkeypatch.setenv("DCFORMER_READONLY_CACHE", str(cache.rename(cache.with_name("built-in"))))
    assert start() == "loaded"
    assert not cache.exists()


def test_the_temporary_folder_stands_in_for_a_cache_that_cannot_be_written(cache, caplog):
    cache.touch()
    assert [start(), start()] == ["compiled", "loaded"]
    (warning,) = caplog.messages
    assert f"cannot write to {cache} (Not a directory)" in warning


@linux_only
def test_a_user_with_no_home_gets_the_temporary_folder(cache, monkeypatch):
    for name in "DCFORMER_CACHE", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert [start(), start()] == ["compiled", "loaded"]
    assert len(list(cache.parent.glob("tmp/*/kernels/*"))) == 1


@linux_only
def test_a_temporary_cache_that_others_can_write_is_not_used(cache):
    cache.touch()
    start()
    (temporary,) = cache.parent.glob("tmp/*")
    temporary.chmod(0o777)
    assert [start(), start()] == ["compiled", "compiled"]


def test_a_fault_that_is_not_the_storages_is_not_tried_again(cache):
    tried = []
    with pytest.raises(ZeroDivisionError):
        files.write_in_cache(lambda folder: tried.append(folder) or 1 / 0)
    assert tried == [cache]


def replica(cache, limit=resource.RLIM_INFINITY, **variables):
    return subprocess.Popen(
        [sys.executable, cache.with_name("sample.py")],
        env=environment(TMPDIR=str(cache.with_name("tmp")), **variables),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_with_no_room_anywhere_a_kernel_runs_and_leaves_no_file(cache):
    said, log = replica(cache, limit=100).communicate()
    assert said == "42 compiled\n"
    assert "kernels are compiled at every start" in log
    assert [path.name for path in cache.parent.rglob("*") if path.is_file()] == ["sample.py"]


def test_two_processors_fill_one_cache_at_once_and_each_keeps_its_own_code(cache):
    for expected in "compiled", "loaded":
        replicas = [replica(cache), replica(cache, NUMBA_CPU_NAME="generic")]
        assert [each.communicate() for each in replicas] == [(f"42 {expected}\n", "")] * 2
    assert len(list((cache / "kernels").iterdir())) == 2


def test_a_library_is_given_a_folder_that_it_can_write(cache):
    cache.touch()
    assert files.writable_cache_folder("engines") in list(cache.parent.glob("tmp/*/engines"))
    cache.unlink()
    assert files.writable_cache_folder("engines") == cache / "engines"


def test_a_large_file_that_changes_in_place_has_another_checksum(tmp_path):
    (path := tmp_path / "weights").write_bytes(bytes(32 << 20))
    before = files.checksum(path)
    with path.open("rb+") as file:
        file.write(b"x")
    assert before != files.checksum(path) == hashlib.sha256(path.read_bytes()).hexdigest()
