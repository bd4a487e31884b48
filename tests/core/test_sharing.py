import numpy as np

from multifr.data import sharing
from multifr.data.sharing import shared


def test_equal_arrays_share_a_file_but_not_their_writes_and_an_unused_file_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_folder", tmp_path)
    array = np.arange(300_000, dtype=np.int32)
    mine, theirs = shared(array, 2), shared(array.copy(), 2)
    (first,) = tmp_path.iterdir()
    mine[5] = -1
    assert np.array_equal(theirs, [*array, 0, 0]) and np.array_equal(shared(array, 2), theirs)
    del mine
    other = shared(array + 1)
    assert first.exists() and other[0] == 1
    del theirs
    shared(array + 2)
    assert not first.exists() and len(list(tmp_path.iterdir())) == 2


def test_an_array_that_cannot_be_written_stays_private(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "_folder", tmp_path / "gone")
    array = np.arange(300_000)
    assert shared(array) is array
