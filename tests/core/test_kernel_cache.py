"""A cached kernel never outlives what it was compiled from, and outlives everything else."""

import importlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import multifr
from multifr.kernel_cache import fingerprinted
from tests.installing import run

PACKAGE = Path(multifr.__file__).parent
SIZES = """
from typing import NamedTuple
import numpy as np
from numba import njit
from numba.extending import register_jitable

WIDTH, DEPTH, SHIFT, FALLBACK, NESTED, UNREAD = 2, 3, 4, 5, 6, 7
TABLE = np.array([10, 20])

class Pair(NamedTuple):
    left: int
    right: int

@register_jitable
def shifted(value, by=FALLBACK):
    return value + by + SHIFT

@njit(fastmath=False)
def doubled(value):
    return 2 * shifted(value)

def uncalled():
    return 1
"""
LOOPS = """
from multifr.data.kernels import kernel
from shop import sizes
from shop.sizes import NESTED, TABLE, WIDTH, Pair, doubled

@kernel()
def total(pair: Pair):
    return WIDTH + sizes.DEPTH + TABLE[1] + doubled(pair.left) + sum([NESTED for _ in range(1)])

@kernel()
def widened(value):
    return WIDTH + doubled(value)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a package afresh, with an edit to the file that does not hold its kernel."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/loops.py").write_text(LOOPS)

    def load(old="", new=""):
        assert old in SIZES
        (tmp_path / "shop/sizes.py").write_text(SIZES.replace(old, new, 1))
        importlib.invalidate_caches()
        for name in ("shop", "shop.sizes", "shop.loops"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module("shop.loops")

    return load


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("= 2, 3", "= 9, 3", True),
        ("2, 3, 4", "2, 9, 4", True),
        ("3, 4, 5", "3, 9, 5", True),
        ("4, 5, 6", "4, 9, 6", True),
        ("5, 6, 7", "5, 9, 7", True),
        ("= 2,", "= 2.0,", True),
        ("10, 20", "10, 21", True),
        ("value + by", "value - by", True),
        ("fastmath=False", "fastmath=True", True),
        ("left: int\n    right", "right: int\n    left", True),
        ("6, 7", "6, 9", False),
        ("return 1", "return 22", False),
        ("WIDTH", "# A comment.\nWIDTH", False),
    ],
)
def test_a_kernel_is_filed_under_what_it_reads(load, old, new, matters):
    before, after = (fingerprinted(load(*edit).total.__wrapped__).__qualname__ for edit in ((), (old, new)))
    assert (before != after) == matters


def test_an_upgrade_compiles_again_only_if_it_must(load, tmp_path):
    def result_and_files(*edit):
        return load(*edit).widened(1), len(list(tmp_path.rglob("*.nbc")))

    assert result_and_files() == (22, 1)
    assert result_and_files("6, 7", "6, 77") == (22, 1)
    assert result_and_files("= 2, 3", "= 102, 3") == (122, 2)


def test_whatever_numba_caches_is_fingerprinted_or_reads_only_its_own_file():
    for folder, _, names in os.walk(PACKAGE, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py") and name != "kernel_cache.py"):
            source = path.read_text()
            if source.count("cache=True") > len(re.findall(r"@fingerprinted|fingerprinted\(", source)):
                # That module has only type aliases.
                assert set(re.findall(r"(?:from|import) (multifr\S*)", source)) <= {"multifr.data.arrays"}, path


@pytest.mark.slow
def test_commands_cache_kernels_in_the_data_folder_where_nothing_else_can_be_written(tmp_path, monkeypatch):
    shutil.copytree(PACKAGE, tmp_path / "multifr", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "multifr/one.py").write_text("import numba\n@numba.njit(cache=True)\ndef one(): return 1")
    # Files in the folders' places stop root too.
    (tmp_path / "multifr/__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    script = """
import os
before = dict(os.environ)
from multifr.cli.app import app, main
assert os.environ == before

@app.command()
def count():
    from multifr.one import one
    print(one(), len(one.stats.cache_hits))

main()
"""
    assert [run(tmp_path, sys.executable, "-c", script, "count").split() for _ in range(2)] == [["1", "0"], ["1", "1"]]
    assert list(tmp_path.glob("data/kernel-cache/*/*.nbc")) and (tmp_path / "data").stat().st_mode & 0o777 == 0o700
