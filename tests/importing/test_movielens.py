"""The small files here are made up, in MovieLens's formats."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from multifr.errors import InvalidInput, Unavailable
from multifr.importing import movielens
from multifr.importing.frames import import_frames
from multifr.importing.movielens import read_movielens
from multifr.store.entities.profiles import get_item, get_user
from multifr.store.training.snapshot import take_snapshot

FILES = {
    "ratings.dat": "2::10::5::978300000\n2::9::3::978300001\n11::9::4::978300002\n",
    "users.dat": "2::F::1::3::00000\n11::M::25::4::00000\n",
    "movies.dat": "9::Été: Part 2 (1999)::Drama|War\n10::Other (1998)::War\n12::Unrated (1997)::Noir\n",
}


def zipped(path, files=FILES):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"ml-1m/{name}", content.encode("latin-1"))
    return path


def assert_same(ours, theirs):
    assert (ours.liked != theirs.liked).nnz == (ours.seen != theirs.seen).nnz == 0
    for groups, others in ((ours.user_groups, theirs.user_groups), (ours.item_groups, theirs.item_groups)):
        assert groups.keys() == others.keys()
        for name, grouping in groups.items():
            assert grouping.labels == others[name].labels
            assert (grouping.membership != others[name].membership).nnz == 0


def test_the_published_form_is_stored_as_its_dataset_says(store, tmp_path):
    frames = read_movielens(zipped(tmp_path / "ml.zip"))
    import_frames(store.records, frames)
    data = take_snapshot(store.records).data
    assert_same(data, frames.to_dataset())
    assert data.liked.toarray().tolist() == [[0, 1], [1, 0]]
    with store.records.read() as connection:
        user, film = get_user(connection, "11"), get_item(connection, "9")
    assert user["groups"] == {"age": "25-34", "gender": "M"}
    assert (film["title"], film["groups"]) == ("Été: Part 2 (1999)", {"genre": ["Drama", "War"]})


@pytest.mark.parametrize(
    ("name", "ratings", "shape", "liked"),
    [("ml-100k", 100_000, (943, 1682), 55_375), ("ml-1m", 1_000_209, (6040, 3706), 575_281)],
)
def test_the_real_sets_have_their_published_sizes(test_data, name, ratings, shape, liked):
    data = read_movielens(test_data / name).to_dataset()
    assert (data.seen.nnz, data.liked.shape, data.liked.nnz) == (ratings, shape, liked)
    assert [len(groups.labels) for groups in (*data.user_groups.values(), data.item_groups["genre"])] == [7, 2, 18]


def test_what_is_not_movielens_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"ratings\.dat, line 4"):
        read_movielens(zipped(tmp_path / "cut.zip", FILES | {"ratings.dat": FILES["ratings.dat"] + "2::1"}))
    with pytest.raises(InvalidInput, match="is not MovieLens"):
        read_movielens(tmp_path)
    with pytest.raises(InvalidInput, match="does not exist"):
        read_movielens(tmp_path / "ml-25m")


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setattr(movielens, "PUBLISHER", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    server.shutdown()
    server.server_close()


def test_a_download_must_have_the_published_checksum(publisher, monkeypatch):
    with pytest.raises(Unavailable, match="404"):
        read_movielens("ml-1m")
    content = zipped(publisher / "ml-1m.zip").read_bytes()
    with pytest.raises(Unavailable, match="checksum"):
        read_movielens("ml-1m")
    monkeypatch.setitem(movielens.MD5_BY_NAME, "ml-1m", hashlib.md5(content).hexdigest())
    assert len(read_movielens("ML-1M").interactions) == 3
