import sys
from dataclasses import dataclass

import pytest

from multifr.cli.app import main
from tests.front.browsing import chromium


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def multifr(monkeypatch, capsys, tmp_path):
    """Runs a command in this process: `multifr("audit", url=…)`. Keyword arguments are settings."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **settings):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["multifr", *map(str, arguments)])
            for name, value in settings.items():
                patch.setenv(f"MULTIFR_{name.upper()}", str(value))
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def browser():
    """Not the session's, since Playwright keeps an event loop running in this thread."""
    with chromium() as launched:
        yield launched
