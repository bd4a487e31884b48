"""What a GPU needs, checked without one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from multifr.models.adjustment import ADJUSTMENTS
from multifr.models.backbones import BACKBONES
from multifr.models.batch import JudgedUsers
from multifr.models.descent import Descent
from multifr.models.objectives import build_objectives
from multifr.trainer.pipeline.job import fit_backbone
from multifr.trainer.pipeline.multi_fr import MultiFr
from tests.models.planted import small_problem

BRIEF = {"bprmf": {"factors": 4, "epochs": 1}, "ngcf": {"factors": 4, "epochs": 1}}
SYNCHRONISING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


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
    assert recorder.found == []


@pytest.mark.parametrize(("name", "trains"), list(zip(BACKBONES, ADJUSTMENTS, strict=True)))
def test_a_step_of_multi_fr_reads_nothing_back(name, trains):
    problem = small_problem(backbone=name, multi_fr={"trains": trains}, **BRIEF)
    sample, objectives = JudgedUsers(problem, fit_backbone(problem)[1]), build_objectives(problem)
    for objective in objectives:
        objective.measure(sample.start, None)
    descent = Descent(sample, objectives, 0.5)
    with Synchronisations() as recorder:
        descent.step(0.1)
    assert recorder.found == [] and descent.parameters.any()


@pytest.mark.parametrize(("name", "trains"), list(zip(BACKBONES, ADJUSTMENTS, strict=True)))
def test_no_tensor_is_made_on_the_default_device(name, trains):
    """A tensor made without naming its device lands on `meta` here, and then cannot be mixed with the others."""
    with torch.device("meta"):
        problem = small_problem(backbone=name, multi_fr={"trains": trains, "steps": 2}, **BRIEF)
        backbone, fit = fit_backbone(problem)
        multi_fr = MultiFr(problem)
        last = multi_fr.run(fit)[-1]
        served = multi_fr.carry_over(last, backbone.refit(problem.train.liked, problem.runtime), problem.train)
    assert served.items.device.type == problem.runtime.device.type and served.items.isfinite().all()
