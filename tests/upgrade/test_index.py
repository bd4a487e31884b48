"""0b7648a gave a large catalogue an index of float vectors. Its small shop gets one here, laid out as then."""

import shutil

import numpy as np
import pytest

from multifr.data.catalogue import Catalogue
from multifr.ranking.model import ServingModel
from multifr.scoring.scorer import Scorer
from multifr.store.training.old_formats import converted
from tests.upgrade.build_0b7648a import FILES

FACTORS = "scoring-signals-factors-"


@pytest.mark.slow
def test_a_converted_index_finds_every_item_with_its_score(tmp_path):
    shutil.unpack_archive(FILES / "home.tar.xz", tmp_path, filter="data")
    arrays = {path.stem: np.load(path) for path in min((tmp_path / "versions").iterdir()).glob("*.npy")}
    assert arrays["format"] == 2
    items, trained = arrays[f"{FACTORS}items"], np.flatnonzero(arrays[f"{FACTORS}positives"]).astype(np.int32)
    head, blocks = trained[::8], np.array_split(np.setdiff1d(trained, trained[::8]), 3)
    keys = np.array([np.pad(block, (0, 64 - len(block)), constant_values=-1) for block in blocks])
    centres = np.array([items[block].mean(axis=0) for block in blocks]).T
    index = {"head": head, "keys": keys, "vectors": items[keys], "centres": centres, "probes": np.array([3])}

    stored = converted(arrays | {f"{FACTORS}index-{name}": array for name, array in index.items()}).to_arrays()
    assert f"{FACTORS}index-vectors" not in stored
    model = ServingModel.from_arrays(stored).scoring
    assert model.factors.index.centres == pytest.approx(centres, abs=1e-5)
    listable = np.arange(len(items)) % 7 > 0
    pool = Scorer(model).stock(Catalogue(listable, {}), listable)
    for user in model.factors.users[:20]:
        found, scores = model.factors.near(user, pool, 20)
        assert sorted(found) == pool.keys.tolist()
        exact = pool.prepared["factors"].of(found) @ user
        assert scores == pytest.approx(exact, abs=0.02 * float(np.abs(exact).max()) + 1e-6)
