import pytest

from tests.support.fleet.delivery import tiny_models


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return tiny_models(tmp_path_factory.mktemp("models"))
