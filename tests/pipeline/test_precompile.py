import sys

import pytest

from multifr.ranking import warming
from multifr.trainer.precompile import precompile


def kernels():
    """By name, the cell in which each `@kernel` keeps its compiled form."""
    return {
        f"{module}.{name}": value.__closure__[value.__code__.co_freevars.index("compiled")]
        for module in list(sys.modules)
        if module.startswith("multifr.")
        for name, value in vars(sys.modules[module]).items()
        if getattr(getattr(value, "__code__", None), "co_qualname", "") == "kernel.<locals>.decorate.<locals>.call"
    }


@pytest.mark.slow
def test_it_compiles_every_kernel(monkeypatch):
    monkeypatch.setattr(warming, "_warm", set())
    cells = kernels()
    for cell in cells.values():
        cell.cell_contents = None
    precompile()
    assert len(cells) > 30 and [name for name, cell in cells.items() if cell.cell_contents is None] == []
