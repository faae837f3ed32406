import pytest


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    pytest.importorskip("safetensors", reason="needs the train extra")
    from tests.support.tiny_base import write_tiny_base

    return write_tiny_base(tmp_path_factory.mktemp("base"))
