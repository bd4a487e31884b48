"""test_guide.py installs from an sdist, by way of a wheel. These are the other ways."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.installing import CHECKOUT, add_users_own_code, build_context, install, lend_kernels, run

pytestmark = pytest.mark.slow


def files_in(package):
    walked = os.walk(package, followlinks=True)
    return {Path(folder, name).relative_to(package) for folder, _, names in walked for name in names}


def committed(source):
    for name in (".dockerignore", ".gitattributes"):
        shutil.copy(CHECKOUT / name, source)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        run(source, "git", *command)
    return source


@pytest.mark.parametrize("way", ["git", "windows", "editable"])
def test_only_multifr_is_installed_whole_and_works_beside_a_users_own_code(tmp_path, way):
    source = build_context(tmp_path / "source")
    if way == "git":
        packages = install(tmp_path / "venv", f"git+{committed(source).as_uri()}")
    elif way == "windows":
        run(tmp_path, "git", "clone", "-c", "core.autocrlf=true", "-c", "core.symlinks=false", committed(source), "pc")
        context = build_context(tmp_path / "context", tmp_path / "pc")
        assert (context / "multifr/service").read_text() == "../service"
        run(tmp_path, "sh", context / "deploy/make-secrets.sh", tmp_path / "pc", "postgres:5432", "redis:6379")
        assert (tmp_path / "pc/multifr/MULTIFR_DATABASE_URL").read_bytes().endswith(b"@postgres:5432/multifr\n")
        packages = install(tmp_path / "venv", context)
    else:
        install(tmp_path / "venv", "--editable", source)
    if way != "editable":
        assert files_in(packages / "multifr") == files_in(source / "multifr")
    lend_kernels(source if way == "editable" else packages)
    python = tmp_path / "venv/bin/python"
    find = "import importlib.util as u, sys; print(*(name for name in sys.argv[1:] if u.find_spec(name)))"
    names = ["migrations", "models", "multifr", "service", "store", "trainer"]
    assert run(tmp_path, python, "-c", find, *names).split() == ["multifr"]
    add_users_own_code(tmp_path)
    assert run(tmp_path, python, "-m", "multifr", "keys", "create", "me", "--scope", "admin").startswith("mfr_")


@pytest.mark.parametrize(("version", "flags"), [("3, 10", ""), ("3, 15", ""), ("3, 14", "t")])
def test_make_refuses_a_python_that_the_pinned_packages_have_no_wheels_for(tmp_path, version, flags):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    pretend = f"import sys; sys.version_info, sys.abiflags = ({version}, 0), {flags!r}; exec(sys.argv[2])"
    (tmp_path / "python.py").write_text(pretend)
    command = ["make", "install", f"PYTHON={sys.executable} python.py"]
    made = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert made.returncode and "needs Python 3.11 to 3.14" in made.stderr and not (tmp_path / ".venv").exists()
