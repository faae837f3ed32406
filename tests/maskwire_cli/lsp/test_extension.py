"""The VS Code extension agrees with its manifest and with the server. Building it takes too long for a test."""

import json
import re
from pathlib import Path

from maskwire_cli.lsp.server import server

FOLDER = Path(__file__).parents[3] / "editors" / "vscode"


def test_the_extension_registers_its_commands_and_calls_only_the_servers():
    manifest, source = json.loads((FOLDER / "package.json").read_text()), (FOLDER / "extension.js").read_text()
    declared = {each["command"] for each in manifest["contributes"]["commands"]}
    assert set(re.findall(r'register\("([\w.]+)"', source)) == declared
    settings = set(manifest["contributes"]["configuration"]["properties"])
    assert set(re.findall(r'"(maskwire\.\w+)"', source)) - declared - settings == set(server.protocol.fm.commands)
    assert {each.name for each in FOLDER.iterdir() if each.suffix in (".js", ".css")} <= set(manifest["files"])
