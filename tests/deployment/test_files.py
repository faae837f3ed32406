"""What can be checked of the chart and the Compose file without starting them."""

import re
import subprocess
from importlib.metadata import version
from importlib.resources import files

import pytest
from ruamel.yaml import YAML

from maskwire_cli import deploy
from registry.auth.oidc import SignInProvider
from registry.settings import settings
from tests.support.servers.compose import compose_project
from tests.support.servers.kubernetes import CHART, ROOT, helm_environment, tool


def test_the_chart_has_this_version_and_the_shipped_broker_configuration():
    assert YAML(typ="safe").load(CHART / "Chart.yaml")["appVersion"] == version("maskwire")
    for name in ("mosquitto.conf", "mosquitto.acl"):
        copy = (CHART / "files" / name).read_text()
        assert copy == files(deploy).joinpath(name).read_text(), f"copy maskwire_cli/deploy/{name} to helm/files"


def render(folder, *options):
    command = [tool("helm"), "template", "maskwire", CHART, *options]
    return subprocess.run(command, env=helm_environment(folder), capture_output=True, text=True, timeout=120)


def test_the_guide_s_production_values_bundle_nothing(tmp_path):
    [values] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "guides" / "kubernetes.md").read_text(), re.DOTALL)
    (tmp_path / "production.yaml").write_text(values)
    result = render(tmp_path, "--values", tmp_path / "production.yaml")
    assert set(re.findall(r'image: "(.*):', result.stdout)) == {"registry.example.com/maskwire"}, result.stderr
    assert "kind: Secret" not in result.stdout


def test_only_the_workers_get_the_model(tmp_path):
    result = render(tmp_path, "--set", "model.claim=models,model.file=small/a.gguf")
    [worker] = [each for each in YAML(typ="safe").load_all(result.stdout) if "/models" in str(each)]
    pod = worker["spec"]["template"]["spec"]
    assert {"name": "MASKWIRE_WORKER_MODEL", "value": "/models/small/a.gguf"} in pod["containers"][0]["env"]
    assert {"name": "model", "mountPath": "/models", "readOnly": True} in pod["containers"][0]["volumeMounts"]
    assert {"name": "model", "persistentVolumeClaim": {"claimName": "models", "readOnly": True}} in pod["volumes"]


def test_the_trainer_is_off_by_default_and_can_have_a_gpu_and_no_keys(tmp_path, monkeypatch):
    assert "trainer" not in render(tmp_path).stdout
    (tmp_path / "trainer.yaml").write_text(
        "trainer: {enabled: true, image: 'trainer:1', bases: [a/b, /models/c], claim: work, "
        "resources: {limits: {nvidia.com/gpu: 1}}, pod: {runtimeClassName: nvidia}}"
    )
    result = render(tmp_path, "--values", tmp_path / "trainer.yaml")
    found = {
        (each["kind"], each["metadata"]["name"]): each for each in YAML(typ="safe").load_all(result.stdout) if each
    }
    pod = found["Deployment", "maskwire-trainer"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert (container["image"], container["command"][1:]) == ("trainer:1", ["server", "trainer"])
    assert (container["resources"]["limits"]["nvidia.com/gpu"], pod["runtimeClassName"]) == (1, "nvidia")
    assert [volume["name"] for volume in pod["volumes"]] == ["tmp", "trainer"]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", "secret"))
    assert settings.trainer_bases == ["a/b", "/models/c"]
    assert settings.trainer_dir.is_relative_to(container["volumeMounts"][1]["mountPath"])
    assert "trainer" in str(found["NetworkPolicy", "maskwire-postgresql"])


@pytest.mark.parametrize(
    ("values", "location"),
    [
        ("url=s3://fleet/models,modelStorage.secret=bucket", "s3://fleet/models"),
        ("claim=nfs", "/var/lib/maskwire/models"),
    ],
)
def test_the_api_and_the_workers_get_the_storage_for_models(values, location, tmp_path):
    result = render(tmp_path, "--set", f"modelStorage.{values},ingress.enabled=true,ingress.host=maskwire.example.com")
    found = list(filter(None, YAML(typ="safe").load_all(result.stdout)))
    pods = [each["spec"]["template"]["spec"]["containers"][0] for each in found if each["kind"] == "Deployment"]
    given = {
        each["name"]: each
        for each in pods
        if {"name": "MASKWIRE_MODEL_STORAGE", "value": location} in each.get("env", ())
    }
    assert given.keys() == {"api", "worker"}
    if location.startswith("s3:"):
        assert all(each["envFrom"] == [{"secretRef": {"name": "bucket"}}] for each in given.values())
    else:
        mounts = {
            name: mount["readOnly"]
            for name in given
            for mount in given[name]["volumeMounts"]
            if mount["mountPath"] == location
        }
        assert mounts == {"api": False, "worker": True}
    limits = {
        each["spec"]["rules"][0]["http"]["paths"][0]["path"]: each["metadata"]["annotations"][
            "nginx.ingress.kubernetes.io/proxy-body-size"
        ]
        for each in found
        if each["kind"] == "Ingress"
    }
    assert limits == {"/": "56m", "/v1/models": "0"}


def test_only_the_api_gets_the_sign_in_settings_of_the_guide(tmp_path, monkeypatch):
    [values] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "guides" / "teams.md").read_text(), re.DOTALL)
    (tmp_path / "oidc.yaml").write_text(values)
    result = render(tmp_path, "--values", tmp_path / "oidc.yaml", "--set", "ingress.host=maskwire.example.com")
    [api] = [each for each in YAML(typ="safe").load_all(result.stdout) if "_OIDC_" in str(each)]
    variables = {each["name"]: each for each in api["spec"]["template"]["spec"]["containers"][0]["env"]}
    assert variables["MASKWIRE_OIDC_CLIENT_SECRET"]["valueFrom"]["secretKeyRef"]["name"] == "maskwire-oidc"
    for name, variable in variables.items():
        monkeypatch.setenv(name, variable.get("value", "secret"))
    assert SignInProvider.from_settings().redirect_url == "https://maskwire.example.com/ui/login/callback"
    assert settings.oidc_groups["billing-engineers"] == [("author", "billing"), ("operator", "billing")]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("api.replicaCount=3", "replicaCount"),
        ("worker.replicas=-1", "replicas"),
        ("broker.url=mqtts://user:password@host", "url"),
        ("broker.login=password", "the bundled broker uses mutual TLS"),
        ("broker.url=mqtt://host,broker.login=none,broker.privateAuthority=false", "MASKWIRE_MQTT_TLS"),
        ("ingress.enabled=true", "needs ingress.host"),
        ("api.autoscaling.enabled=true,api.autoscaling.minReplicas=9", "above maxReplicas"),
        ("api.autoscaling.enabled=true,api.resources=null", "api.resources.requests.cpu"),
        ("modelStorage.url=s3://a,modelStorage.claim=b", "but not both"),
        ("model.claim=models", "needs model.file"),
        ("model.file=a.gguf", "needs model.claim"),
        ("oidc.issuer=https://id.example.com", "needs oidc.clientId"),
        ("oidc.groups.staff=billing:boss", "staff"),
        ("settings.PGPASSWORD=plain", "comes from a Secret"),
    ],
)
def test_mistaken_values_are_refused_by_name(values, cause, tmp_path):
    result = render(tmp_path, "--set", values)
    assert result.returncode and cause in result.stderr, result.stderr


def test_compose_needs_a_password_publishes_only_on_loopback_and_keeps_keys_apart(tmp_path):
    with pytest.raises(AssertionError, match="POSTGRES_PASSWORD"):
        compose_project(tmp_path)
    services = compose_project(tmp_path, POSTGRES_PASSWORD="secret")["services"]
    published = {(port["host_ip"], port["target"]) for each in services.values() for port in each.get("ports", ())}
    assert published == {("127.0.0.1", 8470), ("127.0.0.1", 8883)}
    mounts = {name: {volume["source"] for volume in each.get("volumes", ())} for name, each in services.items()}
    assert [name for name in mounts if "root" in mounts[name]] == ["setup"]
    assert mounts["api"] == mounts["worker"] == {"models"} and all(each["read_only"] for each in services.values())
