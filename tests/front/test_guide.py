import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.installing import add_users_own_code, install_from_sdist
from tests.servers import environment, free_port

DOCS = Path(__file__).parents[2] / "docs"


def script_of(page):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python"}
    return "\n".join(code if language == "sh" else f"python <<'BLOCK'\n{code}BLOCK" for language, code in blocks)


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="the guide needs curl and jq")
@pytest.mark.slow
def test_the_guide_runs_as_written_on_a_fresh_install_beside_a_users_own_code(tmp_path):
    packages = install_from_sdist(tmp_path)
    assert [path.name for path in packages.glob("*/") if path.suffix != ".dist-info"] == ["multifr"]
    shutil.copytree(DOCS / "examples", tmp_path / "docs/examples", ignore=shutil.ignore_patterns("multifr-data"))
    add_users_own_code(tmp_path / "docs/examples")
    variables = environment("") | {
        "PYTHONPATH": "",
        "PORT": str(free_port()),
        "PATH": f"{tmp_path}/venv/bin{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
    }
    del variables["MULTIFR_HOME"]
    stop_service = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n"
    command = ["bash", "-euo", "pipefail", "-c", stop_service + script_of((DOCS / "guides/first-shop.md").read_text())]

    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=900)

    assert result.returncode == 0, result.stdout + result.stderr
    assert '{"placement":"new","items":["P900"]}' in result.stdout
    page = (tmp_path / "docs/examples/multifr-data/site/index.html").read_text()
    assert re.search(rf'src="http://127.0.0.1:{variables["PORT"]}/multifr.js" data-key="mfr_[\w-]+"', page)
    assert "your data is unchanged" in result.stdout
    # One list from the command line, four by curl, and three for each guest, who then turns out to be a user.
    assert "Lists: 305. Users: 100." in result.stdout
    assert re.search(r'"placement":"basket","lists":101,"click_through_rate":0\.3', result.stdout)
    assert re.search(r"provider +independent +at least 40\.0%", result.stdout)
