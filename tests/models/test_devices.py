"""What a GPU needs, checked without one where that can be done."""

import re
import subprocess
import sys
from itertools import cycle

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from multifr.cli.hosting.child import _environment
from multifr.cli.views.training import show_version
from multifr.errors import InvalidInput
from multifr.fairness.moments import Recorder
from multifr.models import network
from multifr.models.adjustment import ADJUSTMENTS
from multifr.models.backbones import BACKBONES
from multifr.models.batch import VectorSample
from multifr.models.descent import Descent
from multifr.models.devices import default_device
from multifr.models.network import Lessons, NetworkTrainer
from multifr.models.objectives import build_objectives, served_objectives
from multifr.models.runtime import TorchRuntime
from multifr.models.served import PriceSample
from multifr.scoring.scored import Scored
from multifr.settings import Settings
from multifr.trainer.gpus import require_gpus, try_gpus
from multifr.trainer.pipeline.backbone import fit_backbone
from multifr.trainer.pipeline.multi_fr import MultiFr, Rounds
from tests import shop
from tests.models.planted import DEVICE, small_data, small_problem, small_recipe
from tests.servers import run_multifr

BRIEF = {name: {"factors": 4, "epochs": 1} for name in ("softmax", "bprmf", "ngcf")}
PAIRINGS = list(zip(BACKBONES, cycle(ADJUSTMENTS)))
SYNCHRONISING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Synchronisations(TorchDispatchMode):
    """Records the operations whose result the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = bool(SYNCHRONISING.intersection(operation.tags))
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits and "output_size" not in (kwargs or {}):
            self.found.append(str(operation))
        return operation(*args, **(kwargs or {}))


def test_the_recorder_sees_a_value_being_read():
    with Synchronisations() as recorder:
        torch.ones(2).sum().item()
    assert recorder.found


@pytest.mark.parametrize("name", BACKBONES)
def test_fitting_reads_nothing_back(name):
    problem = small_problem(backbone=name, **BRIEF)
    with Synchronisations() as recorder:
        BACKBONES[name](problem.recipe).fit(problem.train.liked, lambda _: 0, problem.runtime)
    # The softmax draws its batches on the host, and reads one seed for that.
    assert len(recorder.found) <= (name == "softmax"), recorder.found


@pytest.mark.parametrize(("name", "trains"), PAIRINGS)
def test_a_step_of_multi_fr_reads_nothing_back(name, trains):
    problem = small_problem(backbone=name, multi_fr={"trains": trains}, **BRIEF)
    sample, objectives = VectorSample(problem, fit_backbone(problem)[1]), build_objectives(problem)
    for objective in objectives:
        objective.measure(problem.judge(sample.fit.factors), None)
    descent = Descent(sample, objectives, 0.5)
    with Synchronisations() as recorder:
        descent.step(0.1)
    assert recorder.found == [] and descent.parameters.any()


@pytest.mark.parametrize(("name", "trains"), PAIRINGS)
def test_no_tensor_is_made_on_the_default_device(name, trains):
    """A tensor made without naming its device lands on `meta` here, and then cannot be mixed with the others."""
    with torch.device("meta"):
        problem = small_problem(backbone=name, multi_fr={"trains": trains, "steps": 2, "rule": "last"}, **BRIEF)
        backbone, fit = fit_backbone(problem)
        multi_fr = MultiFr(problem)
        multi_fr.train_vectors(fit)
        served = multi_fr.adjusted(backbone.refit(problem.train.liked, problem.runtime), problem.train.liked)
    assert served.items.device.type == problem.runtime.device.type and served.items.isfinite().all()


def test_multi_fr_on_served_lists_stays_on_the_device_and_its_steps_read_nothing_back():
    problem, rng = (
        small_problem(multi_fr={"steps": 2, "rule": "last", "accuracy_floors": [0.5]}),
        np.random.default_rng(0),
    )
    held_out, keys = Recorder(problem.positives, False), np.arange(problem.train.n_items, dtype=np.int32)
    for row, user in enumerate(problem.users.tolist()):
        chances = (rng.random(len(keys)) * problem.positives / problem.positives.max()).astype(np.float32)
        held_out.add(user, row, Scored(keys, chances), keys[:0], problem.held_out[[row]].indices)
    with torch.device("meta"):
        sample = PriceSample(problem, held_out, problem.train.catalogue)
        objectives = served_objectives(sample.problem)
        tilt = sample.tilt(Rounds(sample, objectives).run().chosen.parameters, problem.train.liked)
    descent = Descent(sample, objectives, 0.5)
    with Synchronisations() as recorder:
        descent.step(0.1)
    assert recorder.found == [] and tilt.offsets.any() and np.isfinite(tilt.burdens).all()


def test_the_rankers_network_learns_on_the_device_and_its_steps_read_nothing_back(monkeypatch):
    monkeypatch.setattr(network, "FEWEST_STEPS", 60)
    inputs = np.random.default_rng(0).normal(size=(200, 8, 3)).astype(np.float16)
    best, traits = inputs[:, :, 0].argmax(axis=1), np.eye(2, dtype=np.float32)[np.arange(200) % 2]
    lessons = Lessons(traits, inputs, np.zeros((200, 8), np.float32), np.eye(8, dtype=np.float32)[best])
    with torch.device("meta"), Synchronisations() as recorder:
        trainer = NetworkTrainer.of(lessons, TorchRuntime.create(DEVICE))
        fitted = trainer.fit(np.ones(200, np.bool_))
    assert recorder.found == [] and {each.device.type for each in trainer.tensors} == {trainer.runtime.device.type}
    hidden = (inputs @ fitted.first.T + (traits @ fitted.by_trait)[:, None]).clip(0)
    scores = (hidden @ fitted.second.T + fitted.second_bias).clip(0) @ fitted.last
    assert (scores.argmax(axis=1) == best).mean() > 0.8


def test_the_softmax_fits_the_same_vectors_by_a_gpus_sparse_product(monkeypatch):
    """Twelve users leave some steps without any."""

    def fitted(liked):
        backbone = BACKBONES["softmax"](small_recipe(**BRIEF))
        return np.concatenate(backbone.fit(liked, lambda _: 0, TorchRuntime.create(DEVICE)).factors.to_numpy())

    liked = small_data().liked[:12]
    expected = fitted(liked)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert fitted(liked) == pytest.approx(expected, abs=1e-2)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="this torch has no such kernels")
def test_torch_compiles_nothing_at_run_time():
    """The image has no C compiler, which the kernels that torch would otherwise build for CUDA need."""
    # A build for CUDA registers such an override when it is imported. This one has none of its own.
    check = """
import torch
from torch._native import registry
from multifr.models.runtime import TorchRuntime

registry.register_op_override("triton", "aten", "bmm", "CUDA", lambda *_: True, lambda *_: None)
registry._register_all_overrides()
(override,) = registry._graphs["bmm", "CUDA"]
assert override.active
TorchRuntime.create("cpu")
assert not override.active
"""
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.fixture
def with_a_gpu(monkeypatch):
    """Torch counts two GPUs. The function says what goes wrong, where, as torch's source words it."""
    ones = torch.ones

    def pretend(at_start=None, at_first_kernel=None):
        def init():
            if at_start:
                raise at_start

        def ones_on(*shape, device=None, **options):
            if getattr(device, "type", None) != "cuda":
                return ones(*shape, device=device, **options)
            if at_first_kernel:
                raise at_first_kernel
            return ones(*shape)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch, "ones", ones_on)
        default_device.cache_clear()

    yield pretend
    default_device.cache_clear()


@pytest.mark.parametrize(
    "fault",
    [
        {"at_start": RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")},
        {"at_start": torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization with error: 1")},
        {"at_first_kernel": torch.AcceleratorError(NO_KERNEL + "\nCUDA kernel errors might be reported later")},
        {"at_first_kernel": torch.OutOfMemoryError("CUDA out of memory.")},
    ],
)
def test_a_gpu_that_torch_cannot_use_is_passed_over_or_if_demanded_refused_with_the_cause(with_a_gpu, fault):
    with_a_gpu(**fault)
    (cause,) = (str(error).splitlines()[0].rstrip(".") for error in fault.values())
    assert TorchRuntime.create().device.type == "cpu" and cause in default_device().note
    with pytest.raises(InvalidInput, match=re.escape(cause) + ".*nvidia-smi"):
        try_gpus(1)


@pytest.mark.slow
def test_a_job_beside_an_unsupported_gpu_succeeds_and_says_why_it_took_the_cpu(with_a_gpu, start_api, capsys):
    with_a_gpu(at_first_kernel=torch.AcceleratorError(NO_KERNEL))
    server = start_api()
    server.send(**shop.ROWS)
    card = server.get(f"/models/{server.train()}")
    show_version({"note": None}, card)
    assert card["device"] == "cpu" and NO_KERNEL in card["device_note"]
    assert "Trained on the CPU: torch" in capsys.readouterr().out


def test_a_gpu_that_works_is_taken_unless_the_setting_forces_the_cpu(with_a_gpu, monkeypatch):
    with_a_gpu()
    assert default_device() == ("cuda", None)
    monkeypatch.setenv("MULTIFR_DEVICE", "cpu")
    with_a_gpu(at_start=SystemExit("The GPU was touched."))
    assert TorchRuntime.create().device.type == "cpu"
    with pytest.raises(InvalidInput, match="MULTIFR_DEVICE is cpu"):
        require_gpus(1)
    # The demo's service gets none of the other variables.
    assert _environment(Settings.model_construct())["MULTIFR_DEVICE"] == "cpu"


@pytest.mark.slow
def test_a_worker_that_is_told_to_use_a_gpu_does_not_start_without_one(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_multifr(tmp_path, "worker", "--gpus", "1")
    assert result.returncode == 1 and "cannot use a GPU" in result.stderr and "Traceback" not in result.stderr


@needs_gpu
def test_a_gpu_is_accepted_and_one_too_many_is_not():
    require_gpus(1)
    with pytest.raises(InvalidInput, match="Lower it"):
        require_gpus(torch.cuda.device_count() + 1)


@needs_gpu
def test_a_job_trains_on_the_gpu_without_a_compiler(start_server, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    for name in ("CC", "TORCH_DISABLE_NATIVE_JIT"):
        monkeypatch.delenv(name, raising=False)
    server = start_server()
    server.send(**shop.ROWS)
    assert server.get(f"/models/{server.train({})}")["device"].startswith("cuda")
    assert not (tmp_path / "triton").exists()
