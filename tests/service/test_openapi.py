import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import environment

TOOLS = Path(sys.executable).parent

GENERATED_CLIENT_TOUR = """
import sys
from multifr_client import Client, models
from multifr_client.api.audit import {audit}
from multifr_client.api.data import post_interactions
from multifr_client.api.lists import recommend, recommend_batch_or_guest
from multifr_client.api.models import list_models

client = Client(sys.argv[1], raise_on_unexpected_status=True)
shown = recommend.sync("u1", client=client, k=3)
click = models.Interaction(user_id="u1", item_id=shown.items[0].item_id, request_id=shown.request_id)
batch = recommend_batch_or_guest.sync(client=client, body=models.BatchOrGuest(user_ids=["u1", "u2"]))
print(
    len(shown.items),
    post_interactions.sync(client=client, body=models.Interactions([click])).accepted,
    len(batch.results),
    list_models.sync(client=client).models[0].version == shown.model_version,
    {audit}.sync(client=client).lists,
    recommend.sync("u1", client=client, k=0).status,
)
"""


def run(folder, *command):
    env = environment(folder) | {"PATH": str(TOOLS), "PYTHONHASHSEED": "0"}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-3000:]
    return result.stdout


@pytest.mark.slow
def test_a_generated_client_works(shop_server, tmp_path):
    # Asked for first, since making the document may take longer than the generator waits.
    audit = shop_server.get("/openapi.json")["paths"]["/audit/fairness"]["get"]["operationId"]
    url = f"{shop_server.url}/openapi.json"
    run(tmp_path, TOOLS / "openapi-python-client", "generate", "--url", url, "--meta", "none", "--fail-on-warning")
    printed = run(tmp_path, sys.executable, "-c", GENERATED_CLIENT_TOUR.format(audit=audit), shop_server.url)
    assert printed.split() == ["3", "1", "2", "True", "1", "422"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(start_api, trained_home, tmp_path):
    server = start_api(copy_of=trained_home, api_key="a-key-for-this-test-only")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "8", "--seed", "1", "--phases", "examples,fuzzing"]
    options += ["--request-timeout", "120", "--suppress-health-check", "too_slow"]
    key = ["--header", f"Authorization: Bearer {server.settings['api_key']}"]
    report = run(tmp_path, TOOLS / "schemathesis", "run", f"{server.url}/openapi.json", *options, *key)
    assert "passed" in report
