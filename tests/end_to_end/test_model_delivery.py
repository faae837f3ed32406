"""Models travel from `maskwire dev` to real agents."""

import os

import pytest

from tests.support.fleet import model_kills

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")
pytestmark = pytest.mark.slow

EFFORT = int(os.environ.get("MASKWIRE_TEST_EFFORT", "1"))


def test_an_application_generates_all_through_kills_and_cut_connections(tmp_path):
    """`python -m benchmarks.models kills` makes it 100 kills."""
    outcome = model_kills.run(tmp_path, 6 * EFFORT, seed=EFFORT)
    assert not outcome.failures and {"own", "ab"} <= outcome.generated.keys()
    assert outcome.phases[model_kills.DOWNLOADING] and outcome.sent < 1.5 * outcome.needed
