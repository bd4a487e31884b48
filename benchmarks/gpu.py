"""The tests of training on a GPU, then the default job's stages there and on the CPU. It needs no network.

    python -m benchmarks.gpu [--data FOLDER] [--wheels FOLDER]

A step that overruns its share of the time is stopped, and the next one still runs. Only the standard library is
imported here, since the rest may still be in `--wheels`.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
# The test of ranks runs on the CPU whatever the device.
TESTS = ["tests/models", "tests/pipeline", "--ignore", "tests/pipeline/test_distributed.py"]
MOST_TEST_PROCESSES = 8
SECONDS_TO_STOP = 10
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# Those of the machine may not suit our pytest.
NO_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

MACHINE = """
import sys, numba, numpy, torch
print("Python", sys.version.split()[0], *(f"{each.__name__} {each.__version__}" for each in (torch, numpy, numba)))
print(torch.cuda.get_device_name(sys.argv[1]) if sys.argv[1] != "cpu" else "No GPU is used.")
"""


class Step(NamedTuple):
    """`arguments` are Python's, and `share` is of the time that is left when it starts."""

    name: str
    arguments: list[str]
    share: float
    variables: dict[str, str]


def steps(device: str, sets: list[str]) -> list[Step]:
    processes = min(len(os.sched_getaffinity(0)), MOST_TEST_PROCESSES)
    pytest = ["-m", "pytest", "-p", "xdist", "-n", str(processes), "-q", "--tb=short"]
    devices = list(dict.fromkeys([device, "cpu"]))
    return [
        Step("kernels", ["-W", "ignore", "-m", "multifr.trainer.precompile"], 1 / 2, {}),
        Step("tests", [*pytest, *TESTS], 2 / 5, ONE_THREAD | NO_PLUGINS | {"MULTIFR_TEST_DEVICE": device}),
        *(
            Step(Path(name).name, ["-m", "benchmarks.stages", name, *devices], 1 / (len(sets) - done), {})
            for done, name in enumerate(sets)
        ),
    ]


def run(step: Step, variables: dict[str, str], deadline: float) -> str:
    """How it ended."""
    print(f"\n== {step.name}", flush=True)
    command, seconds = [sys.executable, "-u", *step.arguments], step.share * (deadline - time.monotonic())
    process = subprocess.Popen(command, cwd=CHECKOUT, env=variables | step.variables, process_group=0)
    try:
        return "failed" if process.wait(seconds - SECONDS_TO_STOP) else "passed"
    except subprocess.TimeoutExpired:
        # So pytest still reports its failures, and a job shows where it was.
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def unpack(wheels: list[Path], folder: Path) -> None:
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--root-user-action=ignore", "--target", folder]
    if subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels]).returncode:
        sys.exit("--wheels: pip cannot install them. Make them for this Python, with `benchmarks.wheels --python`.")
    # multifr runs from the checkout, but asks for its installed version.
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    (record := folder / f"multifr-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: multifr\nVersion: {version}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="CSV files of user_id, item_id, timestamp; by default synthetic sets")
    parser.add_argument("--wheels", type=Path, help="from `benchmarks.wheels`, where multifr is not installed")
    parser.add_argument("--device", default="cuda", help="`cpu` tries this command without a GPU")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all steps together")
    arguments = parser.parse_args()
    deadline, sets, wheels = time.monotonic() + 60 * arguments.minutes, ["dense", "sparse"], []
    if arguments.data and not (sets := sorted(map(str, arguments.data.resolve().glob("*.csv*")))):
        parser.error(f"--data: {arguments.data} holds no CSV file")
    if arguments.wheels and not (wheels := list(arguments.wheels.glob("*.whl"))):
        parser.error(f"--wheels: {arguments.wheels} holds no wheel")
    with tempfile.TemporaryDirectory(prefix="multifr-wheels-") as packages:
        if wheels:
            unpack(wheels, Path(packages))
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(CHECKOUT), packages])}
        if run(Step("machine", ["-c", MACHINE, arguments.device], 1, {}), variables, deadline) != "passed":
            sys.exit(f"This Python cannot train on {arguments.device}.")
        outcomes = []
        for step in steps(arguments.device, sets):
            started, outcome = time.monotonic(), run(step, variables, deadline)
            outcomes.append((step.name, outcome, time.monotonic() - started))
    print("", *(f"{name}: {outcome} after {seconds:.0f} s" for name, outcome, seconds in outcomes), sep="\n")
    sys.exit(any(outcome != "passed" for _, outcome, _ in outcomes))


if __name__ == "__main__":
    main()
