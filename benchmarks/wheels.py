"""Downloads what `benchmarks.gpu --wheels` needs on a machine without a network, in the versions installed here.

    python -m benchmarks.wheels FOLDER [--python 3.12] [--without uvloop ...]

That machine runs Linux on x86-64, and has its own torch, NumPy, SciPy, pandas and Numba.
"""

import argparse
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

WANTED = ["multifr", "hypothesis", "pytest-xdist", "torchjd"]
ALREADY_THERE = {"numba", "numpy", "pandas", "scipy", "torch"}
# pip takes each of these tags literally.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29))]


def needed(python: str, without: set[str]) -> set[str]:
    queue, met = [(name, "") for name in WANTED], set()
    for name, extra in queue:
        if name in without or (name, extra) in met:
            continue
        met.add((name, extra))
        for each in map(Requirement, requires(name) or ()):
            if not each.marker or each.marker.evaluate({"extra": extra, "python_version": python}):
                queue += [(canonicalize_name(each.name), its_extra) for its_extra in ("", *each.extras)]
    return {name for name, _ in met} - {"multifr"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="{}.{}".format(*sys.version_info), help="its version on that machine")
    parser.add_argument("--without", nargs="+", default=[], type=canonicalize_name, help="more packages that it has")
    arguments = parser.parse_args()
    if any(arguments.folder.glob("*.whl")):
        parser.error(f"{arguments.folder} already holds wheels, and two of one package cannot be installed")
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={arguments.python}"]
    options += [f"--dest={arguments.folder}", *(f"--platform={each}" for each in PLATFORMS)]
    pins = [
        f"{name}=={version(name)}" for name in sorted(needed(arguments.python, {*ALREADY_THERE, *arguments.without}))
    ]
    if subprocess.run([sys.executable, "-m", "pip", "download", *options, *pins]).returncode:
        sys.exit(1)
    print(f"{len(pins)} wheels, {sum(each.stat().st_size for each in arguments.folder.glob('*.whl')) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
