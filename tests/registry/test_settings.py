"""The settings object, and its agreement with the docs and the deployment files."""

import base64
import re
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from registry.errors import SetupError
from registry.process.webhook_signing import webhook_headers
from registry.settings import ServerSettings, Variable, settings

ROOT = Path(__file__).parents[2]
DECLARED = {each.name for each in vars(ServerSettings).values() if isinstance(each, Variable)}
# Clients, devices and the test suite read these.
NOT_THE_SERVERS = re.compile(
    r"MASKWIRE_(URL|TOKEN|ENROLL_TOKEN|API_KEY|SERVER_KEY|AGENT_DIR|PROTO_PATH|FUZZ_SEED|TEST_\w+"
    r"|DEVICE_MQTT_(USERNAME|PASSWORD|CERT_FILE|KEY_FILE))"
)
KEY = bytes(range(32))
ENCODED = base64.b64encode(KEY).decode()


def variables_in(*patterns):
    texts = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    return {name for text in texts for name in re.findall(r"\bMASKWIRE_[A-Z_]*[A-Z]\b", text)}


@pytest.mark.parametrize("pattern", ["README.md", "docs/**/*.md", "helm/**/*", "compose.yaml", "Dockerfile"])
def test_no_file_names_a_variable_that_does_not_exist(pattern):
    named = variables_in(pattern)
    assert named or pattern == "README.md"
    assert {name for name in named - DECLARED if not NOT_THE_SERVERS.fullmatch(name)} == set()


def test_every_variable_is_documented():
    assert DECLARED - variables_in("docs/**/*.md") == set()


def test_a_wrong_variable_stops_only_the_process_that_reads_it(monkeypatch):
    monkeypatch.setenv("MASKWIRE_PORT", "70000")
    monkeypatch.setenv("MASKWIRE_JOB_SECONDS", "")
    assert (settings.job_seconds, ServerSettings.job_seconds.get(20)) == (300, 20)
    with pytest.raises(SetupError, match="MASKWIRE_PORT must be a whole number from 1 to 65535, not '70000'"):
        _ = settings.port


@pytest.mark.parametrize(
    ("name", "secret", "key"),
    [
        ("rules_secret", f"whsec_{ENCODED}", KEY),
        ("rules_secret", ENCODED, ENCODED.encode()),
        ("rollout_webhook_secret", f"whsec_{ENCODED}", KEY),
        ("rollout_webhook_secret", ENCODED, KEY),
    ],
)
def test_each_documented_form_of_a_secret_gives_the_key_that_receivers_have(monkeypatch, name, secret, key):
    monkeypatch.setenv(f"MASKWIRE_{name.upper()}", f"{secret}\n")
    assert Webhook(key).verify(b"[1]", webhook_headers(getattr(settings, name), "id", b"[1]")) == [1]
