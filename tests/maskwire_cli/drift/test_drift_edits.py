"""The parts of a drift pull request that need no registry."""

import json
from copy import deepcopy

import pytest
from msgspec import Raw

from maskwire.resources.rollouts import DriftReport
from maskwire_cli.drift import forges
from maskwire_cli.drift.source_edits import edit_file
from maskwire_cli.drift.suggestion import suggest_edits
from registry.monitoring.drift import suggest
from tests.support.servers.forges import TOKEN, StandInForge

ABOUT = "客户提交的维修请求，包括姓名、地址和故障的说明"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.json",
            '{ // TEXT\r\n\t"enum": [\r\n\t\t"a", // one\r\n\t\t"b", /* two */\r\n\t],\r\n\t"maxLength": 40 }',
            '{ // TEXT\r\n\t"enum": [\r\n\t\t"a", // one\r\n\t\t"b",\r\n\t\t"other", /* two */\r\n\t],\r\n'
            '\t"maxLength": 80,\r\n\t"default": 1 }',
        ),
        (
            "a.yml",
            "# TEXT\r\nmaxLength: 40 # short\r\nenum:\r\n- a\r\n- b-c",
            '# TEXT\r\ndefault: 1\r\nmaxLength: 80 # short\r\nenum:\r\n- a\r\n- b-c\r\n- "other"',
        ),
        ("b.yaml", "{title: TEXT, enum: [a, 'b'], maxLength: 40}", None),
    ],
)
def test_an_edit_keeps_the_layout_the_comments_and_the_encoding(tmp_path, encoding, name, before, after):
    after = after or "{default: 1, title: TEXT, enum: [a, 'b', \"other\"], maxLength: 80}"
    (path := tmp_path / name).write_bytes(before.replace("TEXT", ABOUT).encode(encoding))
    for keyword, value in {"enum": ["a", "b", "other"], "maxLength": 80, "default": 1}.items():
        edit_file(path, None, "", keyword, value)
    assert path.read_bytes() == after.replace("TEXT", ABOUT).encode(encoding)


def test_a_value_stays_out_if_it_is_free_text_or_its_field_has_become_private():
    fields = {"kind": {"enum": ["a", "b"]}, "age": {}, "pin": {}, "text": {}, "size": {"maxLength": 4}}
    shared = ["/kind", "/age", "/pin", "/text"]
    published = {"properties": fields, "x-maskwire": {"privacy": {"report_values": shared}}}
    values = {"/kind": '"a"', "/age": "30", "/pin": "4711", "/text": '"秘密"'}
    counts = {name: {"seen": 99, f"={value}": 99} for name, value in values.items()}
    advice = suggest(suggested := deepcopy(published), counts | {"/size": {"seen": 99, "at_cap": 99}})
    current = {"properties": fields | {"size": {"maxLength": 6}}}
    current["x-maskwire"] = {"privacy": {"report_values": ["/kind", "/age", "/text"], "private": ["/pin"]}}
    found = suggest_edits(DriftReport("t", "1.0.0", 99, 5, advice, Raw(json.dumps(suggested))), published, current)
    assert found.edits == [("/properties/kind", "default", "a"), ("/properties/age", "default", 30)]
    assert "4711" not in str(found) and "秘密" not in str(found)


@pytest.mark.parametrize(
    ("remote", "kind", "api", "path"),
    [
        ("git@github.com:a/b.git", None, "https://api.github.com", "/repos/a/b/pulls"),
        ("https://x:y@gitlab.com/a/b/c.git/", None, "https://gitlab.com/api/v4", "/projects/a%2Fb%2Fc/merge_requests"),
        ("ssh://git@git.example:2222/a/b", "github", "https://git.example/api/v3", "/repos/a/b/pulls"),
        ("https://git.example:8443/a/b", "gitlab", "https://git.example:8443/api/v4", "/projects/a%2Fb/merge_requests"),
    ],
)
def test_the_forge_follows_from_the_remote_and_is_never_guessed(monkeypatch, remote, kind, api, path):
    for each in forges.FORGES.values():
        monkeypatch.setenv(each.token_variables[0], "token")
        monkeypatch.delenv(each.api_variable, raising=False)
    forge = forges.connect_forge(remote, kind, None, None)
    assert (forge._api_url, forge._path) == (api, path)
    if kind:
        with pytest.raises(forges.ForgeError, match="give --forge"):
            forges.connect_forge(remote, None, None, None)


def test_a_yaml_file_may_end_with_an_empty_document(tmp_path):
    (path := tmp_path / "a.yaml").write_text("---\nmaxLength: 30\n---\n")
    edit_file(path, None, "", "maxLength", 60)
    assert path.read_text() == "---\nmaxLength: 60\n---\n"


@pytest.mark.parametrize(("status", "advice"), [(403, "check that GITHUB_TOKEN may"), (301, "has moved")])
def test_a_refusal_says_what_to_do_and_never_repeats_the_token(tmp_path, monkeypatch, status, advice):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    with StandInForge("github", tmp_path) as forge:
        forge.answer = lambda *request: (status, f"not for Bearer {TOKEN}")
        with pytest.raises(forges.ForgeError, match=advice) as caught:
            forges.GitHub(forge.url, "acme/schemas").find("any")
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize("kind", ["json", "yaml"])
def test_a_file_in_a_code_fence_is_edited_inside_it(tmp_path, kind):
    (path := tmp_path / f"a.{kind}").write_bytes(text := b'```json\r\n{"maxLength": 30}\r\n```\r\n')
    edit_file(path, None, "", "maxLength", 60)
    assert path.read_bytes() == text.replace(b"30", b"60")
