"""The chart against a real API server, and what it renders against the real services."""

import json
import shutil
import signal
import socket

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from maskwire_cli.main import cli
from tests.support.servers.containers import Machine, PasswordPostgres
from tests.support.servers.kubelet import Kubelet, selects
from tests.support.servers.kubernetes import CHART, Cluster, Namespace
from tests.support.servers.processes import is_listening

pytestmark = pytest.mark.slow

API, GATEWAY, WORKER, BROKER, DATABASE = (
    f"maskwire-{name}" for name in ("api", "gateway", "worker", "broker", "postgresql")
)
SERVICES = API, GATEWAY, WORKER
EVERYTHING = {
    "ingress": {"enabled": True, "host": "registry.example.com", "tlsSecret": "tls", "className": "nginx"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "worker": {"autoscaling": {"enabled": True}, "pod": {"nodeSelector": {"pool": "compilers"}}},
    "pod": {"labels": {"team": "edge"}, "annotations": {"note": "备注: 1"}},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.define_service_monitors()
        yield started


def create_secrets(namespace, folder):
    """Whole folders, as a hurried user would, root key and all."""
    keys, broker = folder / "keys", folder / "broker"
    for arguments in (
        ("keys", "create", "--dir", keys),
        ("broker", "--keys", keys, "--dir", broker, "--host", "127.0.0.1"),
    ):
        assert CliRunner().invoke(cli, ["server", *map(str, arguments)], catch_exceptions=False).exit_code == 0
    for source in (keys, broker):
        namespace.create_secret(f"maskwire-{source.name}", {file.name: file.read_bytes() for file in source.iterdir()})


def specs(namespace, *kinds):
    return {name: item["spec"] for name, item in namespace.all(*kinds).items()}


def test_it_installs_upgrades_and_rolls_back_with_the_same_secrets(cluster, tmp_path):
    namespace = Namespace(cluster, "lifecycle")
    namespace.helm("install", "maskwire", CHART, values=EVERYTHING)
    password, first = namespace.secret(DATABASE), specs(namespace, "deployments", "statefulsets")
    assert len(password["password"]) >= 32
    for workload in namespace.all("deployments", "statefulsets", "jobs").values():
        namespace.admit_pod(workload)
        [container] = workload["spec"]["template"]["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"] and container["resources"]["limits"]["memory"]

    pods = {name: spec["template"]["metadata"]["labels"] for name, spec in first.items()}
    budgets = specs(namespace, "poddisruptionbudgets")
    assert {name: [pod for pod in pods if selects(budgets[name]["selector"], pods[pod])] for name in budgets} == {
        name: [name] for name in SERVICES
    }
    assert [each["scaleTargetRef"]["name"] for each in specs(namespace, "horizontalpodautoscalers").values()] == [
        WORKER
    ]
    [path] = specs(namespace, "ingresses")[API]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"] == {
        "name": API,
        "port": {"name": specs(namespace, "services")[API]["ports"][0]["name"]},
    }
    monitor = specs(namespace, "servicemonitors")["maskwire"]
    scraped = [
        (pod, port["targetPort"])
        for service in namespace.all("services").values()
        for port in service["spec"]["ports"]
        for pod in pods
        if selects(monitor["selector"], service["metadata"]["labels"])
        and selects({"matchLabels": service["spec"]["selector"]}, pods[pod])
        and port["name"] == monitor["endpoints"][0]["port"]
    ]
    assert scraped == [(name, "monitor") for name in SERVICES]

    # The autoscaler's choice must outlast an upgrade.
    cluster.call("PATCH", f"{namespace.path('deployments')}/{WORKER}/scale", {"spec": {"replicas": 3}})
    first[WORKER]["replicas"] = 3
    newer = shutil.copytree(CHART, tmp_path / "chart")
    (newer / "Chart.yaml").write_text("{apiVersion: v2, name: maskwire, version: 99.0.0, appVersion: 99.0.0}")
    values = EVERYTHING | {"api": {"replicas": 5}}
    namespace.helm("upgrade", "maskwire", newer, values=values, hook=lambda job: False, status=1)
    assert specs(namespace, "deployments", "statefulsets") == first

    def migrates_first(job):
        assert job["spec"]["template"]["spec"]["containers"][0]["image"] == "maskwire:99.0.0"
        return specs(namespace, "deployments", "statefulsets") == first

    namespace.helm("upgrade", "maskwire", newer, values=values, hook=migrates_first)
    second = specs(namespace, "deployments", "statefulsets")
    assert [second[name]["replicas"] for name in SERVICES] == [5, 2, 3]
    assert {second[name]["template"]["spec"]["containers"][0]["image"] for name in SERVICES} == {"maskwire:99.0.0"}
    assert (second[DATABASE], second[BROKER], namespace.secret(DATABASE)) == (first[DATABASE], first[BROKER], password)

    namespace.helm("rollback", "maskwire", "1")
    assert (specs(namespace, "deployments", "statefulsets"), namespace.secret(DATABASE)) == (first, password)

    # The guide deletes the services before a new release. Both ways on from there create them again.
    for step in (("upgrade", "maskwire", newer), ("rollback", "maskwire")):
        for name in SERVICES:
            cluster.call("DELETE", f"{namespace.path('deployments')}/{name}")
        if step[0] == "upgrade":
            namespace.helm(*step, values=values, hook=lambda job: not namespace.all("deployments").keys() & {*SERVICES})
        else:
            namespace.helm("upgrade", "maskwire", newer, values=values, hook=lambda job: False, status=1)
            namespace.helm(*step)
        assert namespace.all("deployments").keys() >= {*SERVICES}
    namespace.helm("uninstall", "maskwire")
    assert namespace.all("deployments", "statefulsets", "services") == {}
    namespace.helm("install", "maskwire", CHART)
    assert namespace.secret(DATABASE) == password


def test_a_tool_that_only_renders_the_chart_can_upgrade_it(cluster):
    """Argo CD runs `helm template` and applies the result, so the chart never learns that it is an upgrade."""
    namespace = Namespace(cluster, "rendered")
    for tag in ("1.0.0", "1.0.0", "2.0.0"):
        values = {"image": {"tag": tag}, "database": {"bundled": {"passwordSecret": "password"}}}
        rendered = namespace.helm("template", "maskwire", CHART, values=values)
        for item in filter(None, YAML(typ="safe").load_all(rendered)):
            namespace.apply(item)
    jobs = namespace.all("jobs").values()
    images = sorted(job["spec"]["template"]["spec"]["containers"][0]["image"] for job in jobs)
    assert images == ["maskwire:1.0.0", "maskwire:2.0.0"]
    # As a PreSync hook, it would wait for a database that is applied only after it.
    assert {job["metadata"]["annotations"]["argocd.argoproj.io/hook"] for job in jobs} == {"Sync"}


def test_the_trial_runs_a_device_syncs_and_the_services_stop_gracefully(cluster, tmp_path, small_gguf):
    namespace = Namespace(cluster, "trial")
    create_secrets(namespace, tmp_path)
    assert "holds root.key" in namespace.helm("install", "maskwire", CHART, values=EVERYTHING)
    kubelet = Kubelet(namespace, tmp_path)
    containers = {name: kubelet.container(name) for name in kubelet.pods}
    private = {
        name: sorted(
            file.name for folder in each.mounts.values() for file in folder.glob("*") if b"PRIVATE" in file.read_bytes()
        )
        for name, each in containers.items()
    }
    assert {name: files for name, files in private.items() if files} == {
        GATEWAY: ["authority.pem", "gateway.key", "online.key"],
        BROKER: ["broker.key"],
    }
    for refused in [(None, DATABASE, 5432), (None, BROKER, 8884), (API, BROKER, 8884), (None, API, 9470)]:
        assert not kubelet.allows(*refused), refused
    assert kubelet.allows(API, None, 443) and not kubelet.allows(WORKER, None, 443)

    with Machine(tmp_path, kubelet.resolve) as machine:

        def probe(name, kind="readiness"):
            return machine.get(*kubelet.probe(name, kind))

        def await_readiness(name, status, text):
            running[name].wait_until(lambda: probe(name) == (status, text), f"{name} says {text}")

        # Pods start in any order, and these are the first.
        postgres = machine.enter_context(PasswordPostgres())
        postgres.provide(containers[DATABASE].env)
        machine.ports[DATABASE, 5432] = postgres.port
        running = {name: machine.start(containers[name]) for name in SERVICES}
        for name, process in running.items():
            process.wait_for_log("run 'maskwire server migrate'")
            assert [probe(name, kind)[0] for kind in ("startup", "liveness", "readiness")] == [200, 200, 503]
        broker = machine.start(containers[BROKER])
        [setup] = namespace.all("jobs")
        machine.run(containers[setup])
        for name in SERVICES:
            await_readiness(name, 200, "ok")

        port = machine.ports[kubelet.resolve(None, API, 8470)]
        token = machine.run(
            containers[API], ["maskwire", "server", "token", "create", "admin", "--role", "admin"]
        ).strip()
        machine.sync_a_device(f"http://127.0.0.1:{port}", token, small_gguf)

        scraped = specs(namespace, "servicemonitors")["maskwire"]["endpoints"][0]
        for name in SERVICES:
            status, text = machine.get(name, kubelet.port(name, scraped["port"]), scraped["path"])
            assert status == 200 and "# TYPE maskwire_" in text

        broker.stop()
        await_readiness(GATEWAY, 503, "no broker")
        postgres.stop()
        assert [(probe(name), probe(name, "liveness")[0]) for name in (API, WORKER)] == [
            ((503, "no database"), 200)
        ] * 2
        postgres.start()
        await_readiness(API, 200, "ok")

        body = b'{"name": "late", "role": "reader"}'
        head = f"POST /v1/tokens HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nX-Request-ID: slow-1\r\n"
        with socket.create_connection(("127.0.0.1", port)) as slow:
            slow.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
            running[API].popen.send_signal(signal.SIGTERM)
            await_readiness(API, 503, "stopping")
            assert machine.get(API, 8470, "/healthz")[0] == 200
            running[API].wait_until(lambda: not is_listening(port), "the API closes its port")
            slow.sendall(body)
            assert slow.recv(4096).startswith(b"HTTP/1.1 201")
        assert [running[API].popen.wait(60), running[GATEWAY].stop(), running[WORKER].stop()] == [0, 0, 0]

    logs = {name: [json.loads(line) for line in process.log.splitlines()] for name, process in running.items()}
    assert [(log[-1]["service"], log[-1]["message"]) for log in logs.values()] == [
        (name, "stopped") for name in ("api", "gateway", "worker")
    ]
    [late] = [entry for entry in logs[API] if entry.get("request_id") == "slow-1"]
    assert (late["path"], late["status"], late["token"]) == ("/v1/tokens", 201, "admin")
    assert token not in running[API].log and containers[API].env["PGPASSWORD"] not in running[API].log


def test_with_an_outside_database_the_hook_migrates_before_anything_is_installed(cluster, tmp_path):
    namespace, release = Namespace(cluster, "production"), "7.a-release-with-the-longest-name-that-helm-will-take"
    create_secrets(namespace, tmp_path)
    namespace.create_secret("database", {"dsn": b"postgresql://maskwire:p%40ss@db.example.com:6432/schemas"})
    namespace.create_secret("mqtt", {"username": b"gateway", "password": b"secret"})
    values = EVERYTHING | {
        "database": {"secret": "database", "secretKey": "dsn", "port": 6432},
        "broker": {"url": "mqtts://mqtt.example.com", "secret": "mqtt", "login": "password", "privateAuthority": False},
        "keys": {"deviceCertificates": False},
        "settings": {"MASKWIRE_LOG_LEVEL": "warning", "MASKWIRE_TOKEN_RATE": 5},
        "api": {"settings": {"MASKWIRE_TOKEN_RATE": 1_000_000, "MASKWIRE_CLOUD_OPTIONS": {"user": "$(HOME) 用户"}}},
    }
    with Machine(tmp_path, lambda caller, host, port: (host, port)) as machine:
        postgres = machine.enter_context(PasswordPostgres())
        postgres.provide({"POSTGRES_USER": "maskwire", "POSTGRES_PASSWORD": "p@ss", "POSTGRES_DB": "schemas"})
        machine.ports["db.example.com", 6432] = postgres.port

        def migrate(job):
            namespace.admit_pod(job)
            assert namespace.all("deployments") == {}
            return "up to date" in machine.run(Kubelet(namespace, tmp_path).container(job["metadata"]["name"]))

        assert "trial" not in namespace.helm("install", release, CHART, values=values, hook=migrate)

    kubelet = Kubelet(namespace, tmp_path)
    api, gateway, worker = map(kubelet.container, sorted(namespace.all("deployments", "statefulsets")))
    assert (api.env["MASKWIRE_TOKEN_RATE"], worker.env["MASKWIRE_TOKEN_RATE"]) == ("1000000", "5")
    assert json.loads(api.env["MASKWIRE_CLOUD_OPTIONS"]) == {"user": "$(HOME) 用户"}
    assert {name: value for name, value in gateway.env.items() if "MQTT" in name or "AUTHORITY" in name} == {
        "MASKWIRE_MQTT_URL": "mqtts://mqtt.example.com",
        "MASKWIRE_DEVICE_MQTT_URL": api.env["MASKWIRE_DEVICE_MQTT_URL"],
        "MASKWIRE_MQTT_USERNAME": "gateway",
        "MASKWIRE_MQTT_PASSWORD": "secret",
    }
    for container, reached in ((gateway, [6432, 8883]), (worker, [6432])):
        assert [port for port in (5432, 6432, 8883) if kubelet.allows(container.name, None, port)] == reached
