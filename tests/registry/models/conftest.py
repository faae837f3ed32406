import pytest

from tests.support.fleet.delivery import tiny_models


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(autouse=True)
def folder_for_postgresql(request, tmp_path, monkeypatch):
    """Only an embedded registry has a storage by default."""
    if getattr(request.node, "callspec", None) and request.node.callspec.params.get("location") == "postgresql":
        monkeypatch.setenv("MASKWIRE_MODEL_STORAGE", str(tmp_path / "storage"))
