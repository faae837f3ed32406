import pytest

from tests.support.tiny_base import write_tiny_base


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    return write_tiny_base(tmp_path_factory.mktemp("base"))
