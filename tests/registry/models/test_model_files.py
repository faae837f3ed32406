"""Adding, downloading and removing model files, in a folder and in a bucket."""

import hashlib
import random
import tracemalloc

import pytest

from maskwire import MaskwireError
from maskwire.client import Client, RegistryError
from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.rollouts import RolloutRequest
from registry.models.downloads import requested_range
from registry.models.storage import EMBEDDED_FOLDER, open_storage
from tests.support.fleet.delivery import add_model, deliver, running
from tests.support.fleet.registry import problem
from tests.support.fleet.rig import Rig
from tests.support.fleet.teams import Team
from tests.support.servers.minio import BUCKET, start_minio

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def put(rig, name, data, sha256=None):
    return rig.http.put(
        f"/v1/models/{name}", params={"sha256": sha256 or hashlib.sha256(data).hexdigest()}, content=data
    )


def padded(source, target, megabytes):
    """A model with more bytes after its weights."""
    target.write_bytes(source.read_bytes() + random.Random(0).randbytes(megabytes << 20))
    return target


def check_ranges(rig, sha256, data):
    def get(asked):
        return rig.http.get(f"/v1/model-files/{sha256}", headers={"Range": asked} if asked else {})

    size = len(data)
    assert (get("").status_code, get("").content) == (200, data)
    for asked, start, end in [("5-", 5, size), ("0-0", 0, 1), (f"7-{2 * size}", 7, size), ("-9", size - 9, size)]:
        answer = get(f"bytes={asked}")
        assert (answer.status_code, answer.headers["Content-Range"]) == (206, f"bytes {start}-{end - 1}/{size}")
        assert answer.content == data[start:end]
    assert "has only" in problem(get(f"bytes={size}-"), 416)


@pytest.mark.slow
@on_sqlite
def test_a_file_is_stored_once_under_names_that_never_change(rig, files, tmp_path):
    data, folder = files["llama"].read_bytes(), tmp_path / EMBEDDED_FOLDER
    added = add_model(rig, "one", files["llama"])
    model = added.model
    assert (model.sha256, model.size, model.architecture) == (hashlib.sha256(data).hexdigest(), len(data), "llama")
    assert [each.fingerprint for each in rig.client.vocabularies()] == [model.vocabulary]
    assert added.created and not rig.client.add_model("one", files["llama"]).created
    check_ranges(rig, model.sha256, data)

    rig.client.add_model("two", files["llama"])
    rig.client.remove_model("one")
    assert [each.read_bytes() for each in folder.iterdir()] == [data]
    with pytest.raises(RegistryError, match="the name one meant another file"):
        rig.client.add_model("one", files["mamba"])
    rig.client.remove_model("two")
    assert not list(folder.iterdir()) and not list(rig.client.models())
    assert "no model file" in problem(rig.http.get(f"/v1/model-files/{model.sha256}"), 404)
    assert rig.client.add_model("one", files["llama"]).created
    entries = rig.http.get("/v1/audit", params={"subject": "one", "action": "model"}).json()["items"]
    assert [each["action"] for each in entries] == ["model.add", "model.remove", "model.add"]

    next(folder.iterdir()).unlink()
    assert "'maskwire model add' for it again" in problem(rig.http.get(f"/v1/model-files/{model.sha256}"), 404)
    rig.client.add_model("one", files["llama"])
    assert rig.http.get(f"/v1/model-files/{model.sha256}").content == data


@on_sqlite
def test_a_file_that_is_no_whole_model_is_refused_and_leaves_nothing(rig, files, small_gguf, tmp_path, monkeypatch):
    data = files["llama"].read_bytes()
    for body, words in [
        (b"", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a GGUF file"),
        (data[:100], "truncated"),
        (data[:-100], f"it has {len(data) - 100:,} of its {len(data):,} bytes"),
        (small_gguf.read_bytes(), "no weights: to build for its vocabulary, use 'maskwire vocab add'"),
    ]:
        assert words in (detail := problem(put(rig, "m", body), 400)) and str(tmp_path) not in detail
    assert "nothing was stored" in problem(put(rig, "m", data, "0" * 64), 400)
    assert "not a model's name" in problem(put(rig, "a b", data), 400)
    with Client(rig.url, rig.client.create_token("author", "author").token) as author:
        with pytest.raises(RegistryError, match="role operator"):
            author.add_model("m", files["llama"])
        with pytest.raises(MaskwireError, match="No such file"):
            author.add_model("m", tmp_path / "missing.gguf")
    monkeypatch.setattr("maskwire.model_file.MAX_MODEL_BYTES", 1000)
    assert "the limit for a model" in problem(put(rig, "m", data[:2000]), 400)
    assert not list((tmp_path / EMBEDDED_FOLDER).iterdir()) and not list(rig.client.models())


@pytest.mark.parametrize("header", ["", "bytes=", "bytes=-", "bytes=5-4", "bytes=0-1,3-4", "items=0-1", "bytes=１-2"])
def test_a_range_that_is_not_one_plain_range_means_the_whole_file(header):
    assert requested_range(header, 10) is None


@pytest.mark.slow
@on_sqlite
def test_memory_does_not_grow_with_the_file(rig, files, tmp_path):
    add_model(rig, "warm", files["llama"])
    path = padded(files["llama"], tmp_path / "large.gguf", 64)
    tracemalloc.start()
    try:
        sha256 = rig.client.add_model("large", path).model.sha256
        assert sum(map(len, rig.client.download(f"/v1/model-files/{sha256}"))) == path.stat().st_size
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_bucket_holds_the_files_and_its_failures_are_named(files, small_gguf, tmp_path, monkeypatch):
    server, variables = start_minio(tmp_path)
    try:
        for name, value in (variables | {"MASKWIRE_MODEL_STORAGE": f"s3://{BUCKET}/models"}).items():
            monkeypatch.setenv(name, value)
        path = padded(files["llama"], tmp_path / "parts.gguf", 17)
        with Rig(tmp_path / "registry.db", tmp_path, monkeypatch) as rig:
            sha256, device = add_model(rig, "parts", path).model.sha256, rig.add_device(small_gguf)
            assert (tmp_path / "data" / BUCKET / "models" / f"{sha256}.gguf").exists()
            check_ranges(rig, sha256, path.read_bytes())
            rig.client.roll_out_to_all("parts", "parts")
            deliver(rig)
            assert running(device) == "parts"

            async def fetch():
                async with open_storage(rig.database).local_file(sha256) as copy:
                    return copy, copy.read_bytes()

            copy, data = rig.call(fetch())
            assert data == path.read_bytes() and not copy.exists()
            gone = add_model(rig, "gone", files["mamba"]).model.sha256
            rig.client.remove_model("gone")
            with pytest.raises(MaskwireError, match="the storage lacks the model file"):
                rig.call(open_storage(rig.database).size(gone))

            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a wrong secret")
            rig.application.state.model_storage = open_storage(rig.database)
            detail = problem(put(rig, "refused", files["lfm2"].read_bytes()), 503)
            assert "cannot use its storage for models" in detail and "secret" not in detail
    finally:
        server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
def test_a_team_has_its_own_models_and_reaches_only_its_own_devices(rig, files, small_gguf):
    rig.add_vocabulary(small_gguf)
    alpha, beta = (Team(rig, name, small_gguf) for name in ("alpha", "beta"))
    theirs, other = alpha.add_device(), beta.add_device()
    with pytest.raises(RegistryError, match=r"start with 'alpha\.'"):
        alpha.client.add_model("shared", files["llama"])
    own = add_model(rig, "alpha.own", files["mamba"], alpha.client).model.sha256
    shared = add_model(rig, "shared", files["llama"]).model.sha256
    rig.client.roll_out_to_all("shared", "shared")
    deliver(rig)
    assert b"".join(beta.client.download(f"/v1/model-files/{shared}")) == files["llama"].read_bytes()

    assert alpha.client.roll_out("alpha.own", RolloutRequest("alpha.own", all=True)).labels == {TEAM_LABEL: ["alpha"]}
    deliver(rig)
    assert [running(theirs), running(other)] == ["alpha.own", "shared"]
    assert (
        [each.name for each in alpha.client.models()]
        == [each.name for each in alpha.client.rollouts()]
        == ["alpha.own"]
    )
    assert not list(beta.client.models()) and not list(beta.client.rollouts())
    with pytest.raises(RegistryError, match="no model file"):
        list(beta.client.download(f"/v1/model-files/{own}"))
    assert alpha.client.roll_back("alpha.own").returns == {"shared": 1}
    deliver(rig)
    assert running(theirs) == "shared"
