import subprocess
import sys
from types import SimpleNamespace

import pytest

from device_agent.engines.vllm_plugin import register
from maskwire import MaskwireError


def test_without_a_store_the_plugin_loads_nothing(monkeypatch):
    monkeypatch.delenv("MASKWIRE_AGENT_DIR", raising=False)
    code = "import sys; sys.modules['vllm'] = None; from device_agent.engines.vllm_plugin import register; register()"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_another_release_of_vllm_does_not_start(monkeypatch, tmp_path):
    monkeypatch.setenv("MASKWIRE_AGENT_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__="0.320.1"))
    with pytest.raises(MaskwireError, match=r"is for vLLM 0\.32, and this is 0\.320\.1"):
        register()
