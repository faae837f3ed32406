"""Every route and page, tried with another team's token. They are found in the application, so a new one is covered.

The team `beta` tries everything with the names and ids of the team `alpha`. Each answer must be the one that a name or
id of nothing gets. The team `alpha` then sends the same requests, which shows that they were well formed.
"""

import json
import re
import typing
from unittest.mock import AsyncMock

import msgspec
import pytest
from sqlalchemy import select

from device_agent.sync.device import FORMATS
from maskwire.protocol.offline_bundle import BUNDLE_FORMAT
from maskwire.resources.rollouts import PinRequest, RolloutRequest
from maskwire.resources.uplink import ReportedCase, Upload
from registry.app import create_app
from registry.db.tables.base import Base
from registry.db.tables.fleet import Device
from registry.db.tables.schemas import Version
from registry.db.tables.training import TrainingJob
from registry.models.storage import FolderStorage
from registry.uplink import results
from tests.support.fleet.delivery import add_model
from tests.support.fleet.model_worker import order, order_cases
from tests.support.fleet.teams import Team
from tests.support.fleet.visitor import Visitor
from tests.support.tiny_models import write_tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("location", ["postgresql"], indirect=True)]

# All teams share the names of tokens, so creating one tells whether its name is taken.
NAMES_A_NEW_TOKEN = {f"POST {path}" for path in ("/v1/tokens", "/v1/enrolment-tokens", "/ui/tokens", "/ui/enrolment")}
FOR_THE_WHOLE_REGISTRY = {"GET /metrics", "GET /v1/revocations", "PUT /v1/devices/{device}/team"}
FOR_THE_WHOLE_REGISTRY |= {"POST /ui/fleet/{device}/team", "POST /ui/team"}
# These take no role. A device's own key, an enrolment token or a sign-in proves them, or they are open to all.
WITHOUT_A_ROLE = r"/|/healthz|/schema(/.*)?|/ui/(login.*|logout|static/.*)"
WITHOUT_A_ROLE += r"|/v1/(enrolments|readmissions|device/.*|uplink/.*)"
SENT_WITHOUT_A_FILE = {"PUT /v1/models/{name}", "POST /ui/schemas/{name}/cases"}
# A model's rollouts use these routes too, under the model's name.
ALSO_FOR_MODELS = "rollout|rollback"
# What differs between two answers to the same request.
VOLATILE = r'\d{4}-\d\d-\d\d[T ][\d:.+]+Z?|just now|(in )?\d+ (second|minute)s?( ago)?|(?<=proof" value=")\w+'
VOLATILE += r'| d="M[^"]*"'  # a chart's time axis ends now


def populate(team):
    """Gives a team one of everything. Returns the values that name those things in paths, queries and bodies."""
    rig, client, name = team.rig, team.client, f"{team.name}.orders"
    private = {"x-maskwire": {"privacy": {"upload": True}, "upload_cases": True}, "title": f"{team.name} secret"}
    path = write_tiny_model(rig.folder / f"{team.name}.gguf", "llama" if team.name == "alpha" else "mamba")
    model = add_model(rig, f"{team.name}.model", path, client).model
    device, spare = team.add_device(site=f"{team.name}-site"), team.add_device()
    team.deploy(name, order() | private)
    job = team.publish(name, order("careless") | private)
    client.add_cases(name, order_cases(2))
    pin = client.pin(name, PinRequest("1.0.0", device=spare.id))
    rollout = client.roll_out(name, RolloutRequest(job.result.version))
    of_model = RolloutRequest(model.name, labels={"site": [f"{team.name}-site"]}, reason=f"{team.name} reason")
    model_rollout = client.roll_out(model.name, of_model)
    rig.settle()

    async def upload(session):
        row = await session.scalar(select(Device).filter_by(id=device.id))
        result = name, "1.0.0", f'{{"name":"{team.name} secret"}}', 1
        case = ReportedCase("flagged", f"for {team.name} secret", "1" * 64, 0.5)
        receipt = await results.store(session, row, [Upload("0" * 32, *result), Upload("1" * 32, *result, case)])
        assert not receipt.refused

    rig.write(upload)
    version = client.version(name, "1.0.0")

    async def train(session):
        row = await session.get_one(Version, version.id)
        facts = {"base": f"{team.name}-base", "actor": f"{team.name}-admin", "team": team.name, "state": "open"}
        return await session.merge(TrainingJob(schema_id=row.schema_id, version_id=row.id, **facts))

    return {
        "name": name,
        "model": model.name,
        "model_sha256": model.sha256,
        "device": device.id,
        "rollout": rollout.id,
        "model_rollout": model_rollout.id,
        "job_id": job.id,
        "training_id": rig.write(train).id,
        "pin": pin.id,
        "case_id": next(client.cases(name)).id,
        "reported_case": next(client.reported_cases(name)).id,
        "schema_id": version.id,
        "sha256": version.builds[0].sha256,
        "token": f"{team.name}-batch-1",
        "report": json.loads(device.core.report()),
        "vocabulary": version.builds[0].vocabulary,
    }


def nothing_like(values):
    numbers = {key: value + 7000 for key, value in values.items() if isinstance(value, int)}
    models = {"model": "ghost.model", "model_sha256": "d" * 64}
    return (
        values | numbers | models | {"name": "ghost.orders", "device": "f" * 32, "sha256": "e" * 64, "token": "ghost-1"}
    )


class Prober:
    """Sends one request to each route, with one team's admin token, which has every role."""

    def __init__(self, team, browser):
        self.team, self.browser = team, browser
        every = [
            (method, route.path_format, handler)
            for route in create_app(team.rig.database, "mqtt://127.0.0.1:1").routes
            for handler in route.route_handlers
            for method in handler.http_methods
            if method != "OPTIONS"
        ]
        self.routes = [each for each in every if each[2].opt.get("role") not in (None, "enroll")]
        self.left_out = {f"{each[0]} {each[1]}" for each in every if each not in self.routes}
        # Reads come first, and what destroys comes last.
        self.routes.sort(key=lambda r: (r[0] != "GET", bool(r[0] == "DELETE" or re.search("revoc|delet", r[1])), r[1]))

    def sweep(self, values, *, only=None, skip=()):
        answers, model = {}, values["model"]
        of_model = values | {"name": model, "version": model, "rollout": values["model_rollout"]}
        for method, template, handler in self.routes:
            if only not in (None, method) or f"{method} {template}" in skip:
                continue
            subjects = {"": values} | ({" of a model": of_model} if re.search(ALSO_FOR_MODELS, template) else {})
            for title, given in subjects.items():
                answers[f"{method} {template}{title}"] = self._send(method, template, handler, given, {})
                if method == "GET" and "{" not in template:
                    query = dict.fromkeys(("name", "schema", "subject", "subjectPrefix"), given["name"])
                    query["device"] = given["device"]
                    answers[f"GET {template}{title}?"] = self._send(method, template, handler, given, query)
        return answers

    def _send(self, method, template, handler, values, query):
        name = values[
            "token" if re.search("token|enrolment", template) else "model" if "/models/" in template else "name"
        ]
        given = values | {"name": name, "subject": name, "rollout_id": values["rollout"], "rest": "nowhere"}
        given["version"] = "1" if template.startswith("/confluent") else values.get("version", "1.0.0")
        if "/review" in template:
            given["case_id"] = values["reported_case"]
            query = query | {"case": given["case_id"], "device": given["device"]}
        if "/model" in template:
            given["sha256"] = values["model_sha256"]
            query = query | {"sha256": given["sha256"]}
        path = template.format_map(given)
        if template == "/v1/results":
            query = query | {"through": 2**40}
        if template.startswith("/ui"):
            form = {"proof": self.browser.proof, **_form(template, given)} if method == "POST" else None
            answer = self.browser.request(method, self.team.rig.url + path, params=query, data=form)
        else:
            headers = {"Authorization": f"Bearer {self.team.token}"}
            body = _body(handler, template, given)
            answer = self.team.rig.http.request(method, path, params=query, json=body, headers=headers)
        assert answer.status_code < 500, (method, path, answer.text)
        return answer.status_code, re.sub(VOLATILE, "", answer.text + answer.headers.get("Location", ""))


def _form(template, given):
    form = dict.fromkeys(("version", "old", "new", "to"), given["version"]) | {"mode": "NONE", "do": "pause"}
    form |= {"pace": "all", "schema": json.dumps(order()), "labels": "site=x", "role": "admin", "text": "2 pens"}
    form |= {"job": given["training_id"], "case": given["case_id"], "verdict": "reject", "extraction": "{}"}
    form |= {"expires_in": 3600, "file": "e30=", "file_name": "empty.json"}
    if template == "/ui/publish/file":
        form["file_data"] = form["file"]
    if "{device}" in template:
        form["schema"] = given["name"]
    return form | {"name": given["name"], "pin": given["pin"], "id": given["case_id"], "devices": "on", "uses": 1}


def _body(handler, template, given):
    """Fills the body's required fields, and those that name something. A new required field must be added here."""
    if (data := handler.parsed_fn_signature.parameters.get("data")) is None:
        return None
    if template.startswith("/confluent"):
        if re.search("config|mode", template):
            return {"compatibility": "NONE"} if "config" in template else {"mode": "READWRITE"}
        return {"schema": "{}", "schemaType": "AVRO"}  # a schema that is accepted would wait for a worker
    required = {"version": "1.0.0", "old": "1.0.0", "new": "1.0.0", "mode": "NONE", "schema": order(), "team": "beta"}
    required |= {"action": "pause", "role": "admin", "deprecation": "old", "labels": {"site": "x"}, "tokens": []}
    required |= {"cases": [{"text": "1 pen", "document": {}}], "eos_ids": [], "formats": msgspec.to_builtins(FORMATS)}
    required |= {"format": BUNDLE_FORMAT, "verdict": "reject", **given}
    naming = {"device": given["device"], "rollout": given["rollout"], "devices": True}
    fields = msgspec.structs.fields(typing.get_origin(data.annotation) or data.annotation)
    body = {each.encode_name: required[each.name] for each in fields if each.required}
    return body | {each.name: naming[each.name] for each in fields if each.name in naming}


def all_rows(rig):
    return {table.name: sorted(map(repr, rig.rows(select(table)))) for table in Base.metadata.sorted_tables}


def masked(answers, values):
    """Replaces what a request itself sent, because an error may repeat it."""
    sent = [
        values["name"],
        values["token"],
        values["device"],
        values["sha256"],
        values["model"],
        values["model_sha256"],
    ]
    numbers = [rf"(?:job|rollout|id|case) {value}\b" for value in values.values() if isinstance(value, int)]
    pattern = "|".join([*map(re.escape, sent), *numbers])
    return {route: (status, re.sub(pattern, "SENT", text)) for route, (status, text) in answers.items()}


def assert_same(answers, expected):
    for route, (status, text) in answers.items():
        assert (status, *text.splitlines()) == (expected[route][0], *expected[route][1].splitlines()), route


def test_no_route_or_page_changes_or_reveals_another_teams_data(rig, small_gguf, monkeypatch):
    rig.application.state.model_storage = FolderStorage(rig.folder / "storage")
    rig.add_vocabulary(small_gguf)
    add_model(rig, "shared", write_tiny_model(rig.folder / "shared.gguf", "lfm2"))  # all teams see its vocabulary
    beta = Team(rig, "beta", small_gguf)
    betas = populate(beta)
    monkeypatch.setattr(rig.gateway.controller, "tick", AsyncMock())  # or else the rollout's charts would grow
    with Visitor(rig.url, beta.token) as browser:
        intruder = Prober(beta, browser)
        # Reading results or reported cases adds an entry to the audit log.
        audited = {"GET /v1/results", "GET /v1/schemas/{name}/review/cases", "GET /ui/schemas/{name}/review"}
        view = {"only": "GET", "skip": audited}
        alone = intruder.sweep(betas, **view)
        alpha = Team(rig, "alpha", small_gguf)
        alphas = populate(alpha)
        assert_same(intruder.sweep(betas, **view), alone)

        before = all_rows(rig)
        own_doings = NAMES_A_NEW_TOKEN | {"POST /v1/vocabularies", "POST /v1/starters"}
        own_doings |= {"GET /v1/results", "DELETE /v1/results"}
        tried = masked(intruder.sweep(alphas, skip=own_doings), alphas)
        assert all_rows(rig) == before
        nothing = nothing_like(alphas)
        of_nothing = masked(intruder.sweep(nothing, skip=own_doings), nothing)
        # A report is signed, so the same one went out both times.
        assert tried.pop("POST /v1/parcels")[0] == of_nothing.pop("POST /v1/parcels")[0] == 404
        assert_same(tried, of_nothing)
        assert [route for route, (_, text) in tried.items() if "alpha" in text] == []

        with Visitor(rig.url, alpha.token) as owners_browser:
            owner = Prober(alpha, owners_browser)
            seen = owner.sweep(alphas, **view)
            # Now every route, with the other team's ids beneath the intruder's own schema.
            mixed = alphas | {"name": betas["name"], "model": betas["model"]}
            for route, (_, text) in masked(intruder.sweep(mixed, skip={"POST /v1/starters"}), mixed).items():
                assert "alpha" not in text, route
            rig.settle()
            assert_same(owner.sweep(alphas, **view), seen)
            assert len(list(alpha.client.results())) == 1
            assert [each.text for each in alpha.client.reported_cases(alphas["name"])] == ["for alpha secret"]

            owned = owner.sweep(alphas, skip={"POST /v1/parcels", "POST /v1/starters"})
    assert [route for route in owner.left_out if not re.fullmatch(WITHOUT_A_ROLE, route.split()[1])] == []
    assert {route for route, (status, _) in owned.items() if status == 400} == SENT_WITHOUT_A_FILE
    refused = {route for route, (status, _) in owned.items() if status == 403}
    assert {route.removesuffix("?") for route in refused} <= FOR_THE_WHOLE_REGISTRY
    unread = {route for route, (status, _) in seen.items() if status != 200 and route not in refused}
    assert unread == {"GET /ui/{rest}", "GET /v1/schemas/{name}/versions/{version}/origin"}
