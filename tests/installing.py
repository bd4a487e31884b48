"""Installs multifr as users do, into an environment that borrows this one's other packages."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.servers import environment

CHECKOUT = Path(__file__).parents[1]


def build_context(folder, checkout=CHECKOUT):
    """A copy of what `docker build` is given, with its links as links."""
    kept = [line[1:] for line in (checkout / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for name in kept:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (checkout / name).is_dir():
            shutil.copytree(checkout / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(checkout / name, folder / name)
    return folder


def run(folder, *command):
    variables = environment(folder / "data") | {"PYTHONPATH": ""}
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, *what):
    """Returns the new environment's site-packages."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    # The borrowed folder's own .pth files are not read, so neither is the checkout that is installed there.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    run(folder, folder / "bin/python", "-m", "pip", "install", *options, *what)
    return packages


def install_from_sdist(folder):
    """pip makes a wheel of it first."""
    source = build_context(folder / "source")
    run(folder, sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, source)
    shutil.rmtree(source)
    packages = install(folder / "venv", *folder.glob("*.tar.gz"))
    lend_kernels(packages)
    return packages


def lend_kernels(packages):
    """Compiling them again would take longer than the rest."""
    for cached in CHECKOUT.glob("multifr/**/*.nb[ic]"):
        (packages / cached.relative_to(CHECKOUT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(cached, packages / cached.relative_to(CHECKOUT))


def add_users_own_code(folder):
    """With the names of our folders. Running any of it is a failure."""
    for name in ("models.py", "service.py", "trainer/__init__.py", "store/__init__.py", "migrations/env.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"raise SystemExit('{name} of the user was run')")
