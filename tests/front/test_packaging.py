"""test_guide.py installs from an sdist, by way of a wheel. These are the other ways."""

import os
import sys
from pathlib import Path

import pytest

from tests.installing import add_users_own_code, build_context, install, run

pytestmark = pytest.mark.slow


def files_in(package):
    walked = os.walk(package, followlinks=True)
    return {Path(folder, name).relative_to(package) for folder, _, names in walked for name in names}


@pytest.mark.parametrize("way", ["git", "editable"])
def test_only_multifr_is_installed_whole_and_works_beside_a_users_own_code(tmp_path, way):
    source = build_context(tmp_path / "source")
    if way == "git":
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
            run(source, "git", *command)
        packages = install(tmp_path / "venv", f"git+{source.as_uri()}")
        assert files_in(packages / "multifr") == files_in(source / "multifr")
    else:
        install(tmp_path / "venv", "--editable", source)
    python = tmp_path / "venv/bin/python"
    find = "import importlib.util as u, sys; print(*(name for name in sys.argv[1:] if u.find_spec(name)))"
    names = ["migrations", "models", "multifr", "service", "store", "trainer"]
    assert run(tmp_path, python, "-c", find, *names).split() == ["multifr"]
    add_users_own_code(tmp_path)
    assert run(tmp_path, python, "-m", "multifr", "keys", "create", "me", "--scope", "admin").startswith("mfr_")


def test_kernels_are_cached_in_the_data_folder_where_nothing_else_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "kernel.py").write_text("import multifr, numba\n@numba.njit(cache=True)\ndef one(): return 1")
    # Files in the folders' places stop root too.
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    script = f"import sys; sys.path[1:] = {sys.path}; from kernel import one; print(one(), len(one.stats.cache_hits))"
    assert [run(tmp_path, sys.executable, "-c", script).split() for _ in range(2)] == [["1", "0"], ["1", "1"]]
    assert list(tmp_path.glob("data/kernel-cache/*/*.nbc")) and (tmp_path / "data").stat().st_mode & 0o777 == 0o700
