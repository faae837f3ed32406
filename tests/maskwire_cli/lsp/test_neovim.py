"""Real Neovim with no screen, set up by the lines in the editor's guide."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from maskwire.client import Client
from tests.support.fleet.registry import shared_rig, working
from tests.support.servers.processes import PATIENCE_SECONDS, find_program
from tests.support.servers.stack import clean_environment

GUIDE = Path(__file__).parents[3] / "docs" / "guides" / "editor.md"
TICKET = """{
  "description": "工单 🎫",
  "type": "object",
  "properties": {
    "标题": {"description": "简短的标题", "type": "string", "maxLength": 40},
    "级别": {"description": "紧急程度 🚨", "type": "integer", "minimum": 1, "maximum": 5}
  },
  "required": ["标题", "级别"]
}
"""
# Makes each edit without saving, waits for its error, and notes the line and the text that Neovim marks.
# Then it states the new major version in the project file.
SESSION = """
local seen = {}
for _, step in ipairs({ { ": 1,/: 6,", "contradict" }, { '6, "maximum": 5/1, "maximum": 9', "breaking" } }) do
  vim.cmd("%%s/" .. step[1])
  vim.wait(%d, function()
    local found = vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR })[1]
    if found and found.message:find(step[2]) then
      local marked = vim.fn.getline(found.lnum + 1):sub(found.col + 1, found.end_col)
      table.insert(seen, { found.lnum + 1, marked, found.message })
      return true
    end
  end, 20)
end
vim.cmd("split maskwire.toml")
vim.cmd([[$put ='version = \\"2.0.0\\"']])
vim.cmd("write | close")
vim.wait(%d, function()
  return #vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR }) == 0
end, 20)
table.insert(seen, vim.diagnostic.get(0)[1].message)
vim.fn.writefile({ vim.fn.json_encode(seen) }, "seen")
vim.cmd("quitall!")
"""


@pytest.mark.slow
def test_a_contradiction_and_a_breaking_change_appear_at_their_place(tmp_path):
    neovim = find_program("nvim", "Neovim", [])
    [lines] = re.findall(r"```lua\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.S)
    (tmp_path / "init.lua").write_text(lines)
    (tmp_path / "session.lua").write_text(SESSION % ((PATIENCE_SECONDS * 1000,) * 2))
    (tmp_path / "maskwire.toml").write_text('[schemas.ticket]\nfile = "工单.json"\n', encoding="utf-8")
    (tmp_path / "工单.json").write_bytes(TICKET.replace("\n", "\r\n").encode("utf-8-sig"))
    with shared_rig(tmp_path / "db", tmp_path) as rig, working(rig), Client(rig.url, rig.admin_token) as client:
        client.wait(client.publish("ticket", json.loads(TICKET)))
        env = clean_environment() | {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA", "STATE")}
        env |= {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        command = [neovim, "--headless", "-n", "-u", "init.lua", "工单.json", "-c", "luafile session.lua"]
        subprocess.run(
            command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, check=True, timeout=3 * PATIENCE_SECONDS
        )
    contradiction, breaking, stated = json.loads((tmp_path / "seen").read_text(encoding="utf-8"))
    assert contradiction[:2] == [6, '"级别"'] and "minimum 6 and maximum 5" in contradiction[2]
    assert breaking[:2] == [6, '"maximum": 9'] and 'witness: {"标题":"","级别":' in breaking[2]
    assert stated.startswith("this makes version 2.0.0")
