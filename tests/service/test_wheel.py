import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests import shop
from tests.servers import environment

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_alone_imports_trains_recommends_and_audits(tmp_path):
    source, installed, folder = tmp_path / "source", tmp_path / "venv", tmp_path / "elsewhere"
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "multifr-*")
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=ignored)
    folder.mkdir()

    def run(*command):
        env = environment(folder / "data") | {"PYTHONPATH": ""}
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    shutil.rmtree(source)
    venv.create(installed, symlinks=True)
    python = installed / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # Lends the dependencies without the editable checkout, whose own .pth file is then not read.
    (next(installed.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import multifr.service as s; print(s.__file__)").startswith(str(installed))

    for stray in ("models.py", "store.py", "trainer.py"):
        (folder / stray).write_text("raise SystemExit('a stray module was imported')")
    rows = [f"{row['user_id']},{row['item_id']}" for row in shop.INTERACTIONS]
    (folder / "orders.csv").write_text("\n".join(["user_id,item_id", *rows]))
    multifr = installed / "bin" / "multifr"
    run(multifr, "import", "interactions", "orders.csv")
    run(multifr, "train")
    reply = json.loads(run(multifr, "recommend", "u1", "--json"))
    assert (reply["source"], len(reply["items"])) == ("model", 20)
    assert "producer" in json.loads(run(multifr, "audit", "--json"))
    pages = {
        path.relative_to(CHECKOUT)
        for path in (CHECKOUT / "service" / "dashboard").rglob("*.*")
        if path.suffix != ".pyc"
    }
    assert all(next(installed.glob("lib/*/site-packages")).joinpath("multifr", page).exists() for page in pages)
