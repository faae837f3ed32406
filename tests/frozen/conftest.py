from tests.registry.conftest import postgres  # noqa: F401
