"""One contract for versions in a folder and in S3."""

import io
import json

import numpy as np
import obstore
import pytest

from multifr.errors import Conflict, InvalidInput, Unavailable
from multifr.settings import Settings
from multifr.store import artifacts as artifacts_module
from multifr.store.artifacts import MANIFEST, Artifacts
from tests.servers import free_port

# The second is large enough to be uploaded in parts.
ARRAYS = {"small": np.arange(6).reshape(2, 3), "large": np.arange(3_000_000, dtype=np.float32), "empty": np.zeros(0)}


@pytest.fixture(params=["folder", "s3"])
def machines(request, tmp_path):
    """The trainer's view of the store, and a replica's."""
    url = request.getfixturevalue("artifact_url") if request.param == "s3" else (tmp_path / "a folder").as_uri()
    return [Artifacts.open(Settings(home=tmp_path / name, artifact_url=url)) for name in ("trainer", "replica")]


def overwrite(artifacts, name, content):
    if artifacts.remote:
        obstore.put(artifacts.remote, name, content)
    else:
        (artifacts.folder / name).write_bytes(content)


def test_what_one_machine_writes_another_reads(machines):
    trainer, replica = machines
    read = replica.read("v1", trainer.write("v1", ARRAYS))
    assert read.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
    assert not read["large"].flags.writeable


def test_an_array_that_ranks_wrote_in_pieces_is_one_file_and_can_be_restored(machines):
    trainer, replica = machines
    whole = np.arange(21, dtype=np.float32).reshape(7, 3)
    writers = zip((trainer, replica, replica), np.split(whole, [4, 4]), strict=True)
    pieces = [each.write_piece("v1", "rows", number, rows, 7) for number, (each, rows) in enumerate(writers)]
    checksum = trainer.write("v1", {"small": ARRAYS["small"]}, {"rows": pieces})
    np.testing.assert_array_equal(replica.read("v1", checksum)["rows"], whole, strict=True)
    saved = {path.name: path.read_bytes() for path in replica.files("v1", checksum)}
    for machine in machines:
        machine.remove("v1")
    trainer.copy_in("v1", list(saved), lambda name: io.BytesIO(saved[name]))
    np.testing.assert_array_equal(replica.read("v1", checksum)["rows"], whole)
    replica.remove_local("v1" if replica.remote else "none")
    overwrite(trainer, "v1/rows.npy", saved["rows.npy"][:-1] + b"!")
    with pytest.raises(Conflict, match=r"rows\.npy does not match"):
        replica.read("v1", checksum)


@pytest.mark.parametrize("name", ["small.npy", MANIFEST])
def test_a_damaged_file_is_named(machines, name):
    trainer, replica = machines
    checksum = trainer.write("v1", {"small": ARRAYS["small"]})
    overwrite(trainer, f"v1/{name}", b"damaged")
    with pytest.raises(Conflict, match=f"v1 is corrupt: {name} does not match"):
        replica.read("v1", checksum)


def test_removing_a_version_leaves_one_whose_name_it_begins(machines):
    trainer, replica = machines
    checksums = {version: trainer.write(version, {"small": ARRAYS["small"]}) for version in ("v1", "v10")}
    for _ in range(2):
        trainer.remove("v1")
    with pytest.raises(Conflict, match="is missing"):
        replica.read("v1", checksums["v1"])
    assert replica.read("v10", checksums["v10"]).keys() == {"small"}


def test_a_revision_replaces_the_earlier_files_in_the_store_and_in_each_copy(machines):
    trainer, replica = machines
    checksums = {folder: trainer.write(folder, {"small": ARRAYS["small"]}) for folder in ("v1", "v1/1", "v1/2", "v1/3")}
    for folder, checksum in checksums.items():
        replica.read(folder, checksum)
    for _ in range(2):
        trainer.remove_before("v1", "2")
    replica.remove_local_before("v1", "2")
    for folder in ("v1", "v1/1"):
        with pytest.raises(Conflict, match="is missing"):
            replica.read(folder, checksums.pop(folder))
    assert all(replica.read(folder, checksum).keys() == {"small"} for folder, checksum in checksums.items())
    trainer.remove("v1")
    assert not trainer.holds("v1")


def test_a_newer_format_is_refused(machines, monkeypatch):
    trainer, replica = machines
    with monkeypatch.context() as patch:
        patch.setattr(artifacts_module, "FORMAT", 999)
        checksum = trainer.write("v1", {"small": ARRAYS["small"]})
    assert json.loads((trainer.folder / "v1" / MANIFEST).read_text())["format"] == 999
    with pytest.raises(Conflict, match="newer multifr"):
        replica.read("v1", checksum)


def test_a_damaged_local_copy_is_fetched_again(tmp_path, artifact_url):
    artifacts = Artifacts.open(Settings(home=tmp_path, artifact_url=artifact_url))
    checksum = artifacts.write("v1", {"small": ARRAYS["small"]})
    (artifacts.folder / "v1" / "small.npy").write_bytes(b"damaged")
    np.testing.assert_array_equal(artifacts.read("v1", checksum)["small"], ARRAYS["small"])


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_SECRET_ACCESS_KEY"])
def test_a_store_that_cannot_be_used_is_an_outage_but_local_copies_still_load(
    tmp_path, artifact_url, monkeypatch, variable
):
    settings = Settings(home=tmp_path, artifact_url=artifact_url)
    checksum = Artifacts.open(settings).write("v1", {"small": ARRAYS["small"]})
    monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
    cut_off = Artifacts.open(settings)
    assert cut_off.read("v1", checksum).keys() == {"small"}
    with pytest.raises(Unavailable, match="v2 could not be written"):
        cut_off.write("v2", {"small": ARRAYS["small"]})
    with pytest.raises(Unavailable, match="v3 could not be read"):
        cut_off.read("v3", checksum)


def test_an_unknown_kind_of_store_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="MULTIFR_ARTIFACT_URL"):
        Artifacts.open(Settings(home=tmp_path, artifact_url="ftp://127.0.0.1/versions"))
