import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipeline.ranks import cards


@pytest.mark.slow
def test_two_processes_match_one_although_their_generators_differ(tmp_path):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={tmp_path}/agent", "--rdzv-conf=store_type=file"]
    launch = ["--nproc-per-node=2", *meeting]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    root = Path(__file__).parents[2]
    subprocess.run(
        [*command, "-m", "tests.pipeline.ranks", tmp_path], cwd=root, env=environment, check=True, timeout=600
    )
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for alone, shared, other in zip(cards(), first, second, strict=True):
        assert (alone["processes"], shared["processes"]) == (1, 2)
        assert shared["pareto"] == other["pareto"]
        assert shared["metrics"]["ndcg"] == pytest.approx(alone["metrics"]["ndcg"], rel=0.02)
        assert shared["metrics"]["fair_exposure_gini"] == pytest.approx(
            alone["metrics"]["fair_exposure_gini"], abs=0.03
        )
        # On served lists, rounding changes which items are drawn, and with them the first gradients.
        if alone["recipe"]["multi_fr"]["trains"] != "groups":
            assert shared["alpha_history"][0]["alpha"] == pytest.approx(alone["alpha_history"][0]["alpha"], abs=0.02)
