"""A stand-in on loopback for the pull request APIs of GitHub and GitLab, over a bare repository in a folder.

It follows their REST references for listing, creating and updating, with the refusals for a wrong token, a missing
branch, a long description and a second open request. The repository is `acme/schemas`.
"""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "secret-of-the-forge"


def git(folder, *words):
    identity = ["-c", "user.name=Ana", "-c", "user.email=ana@example.com", "-c", "core.quotePath=false"]
    return subprocess.run(["git", *identity, *words], cwd=folder, capture_output=True, text=True, check=True).stdout


class StandInForge:
    """`pulls` has each request as a dict of number, head, base, title, body and state (open, closed or merged).

    One with `fork` comes from another repository. With `filters` off, a list ignores its branch, as old GitLabs did.
    """

    def __init__(self, kind, bare):
        self.is_github, self.bare, self.pulls, self.writes = kind == "github", bare, [], 0
        self.filters, forge = True, self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
                is_known = self.headers["Authorization"] == f"Bearer {TOKEN}"
                status, value = forge.answer(self.command, self.path, sent) if is_known else (401, "Bad credentials")
                self.send_response(status)
                if status == 301:
                    self.send_header("Location", f"{forge.url}/repositories/3/pulls")
                self.end_headers()
                self.wfile.write(json.dumps({"message": value} if status >= 400 else value).encode())

            do_GET = do_POST = do_PATCH = do_PUT = answer

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/api"

    def answer(self, method, address, sent):
        path, query = urlsplit(address).path, dict(parse_qsl(urlsplit(address).query))
        root = "/api/repos/acme/schemas/pulls" if self.is_github else "/api/projects/acme%2Fschemas/merge_requests"
        head, base, body = (
            ("head", "base", "body") if self.is_github else ("source_branch", "target_branch", "description")
        )
        if (method, path) == ("GET", root):
            # GitHub ignores a filter that names no owner, and lists only open requests by default.
            wanted = query.get(head, "").partition("acme:")[2] if self.is_github else query.get(head)
            state = query.get("state", "open" if self.is_github else "all")
            found = [each for each in self.pulls if not self.filters or wanted in (each["head"], "", None)]
            found = [each for each in found if state in ("all", each["state"])]
            return 200, [self._shown(each) for each in reversed(found)]
        self.writes += 1
        if len(sent.get(body, "")) > 65_536:
            return 422, "Validation Failed"
        if (method, path) == ("POST", root):
            branches = git(self.bare, "branch", "--format=%(refname:short)").split()
            if not (sent.get("title") and sent.get(head) in branches and sent.get(base) in branches):
                return 422 if self.is_github else 400, "Validation Failed"
            if any(each["head"] == sent[head] and each["state"] == "open" for each in self.pulls if "fork" not in each):
                return (422, "A pull request already exists") if self.is_github else (409, "Another one already exists")
            pull = {"head": sent[head], "base": sent[base], "title": sent["title"], "body": sent.get(body)}
            self.pulls.append(pull | {"number": len(self.pulls) + 1, "state": "open"})
            return 201, self._shown(self.pulls[-1])
        for pull in self.pulls:
            if (method, path) == ("PATCH" if self.is_github else "PUT", f"{root}/{pull['number']}"):
                pull |= {"title": sent.get("title", pull["title"]), "body": sent.get(body, pull["body"])}
                return 200, self._shown(pull)
        return 404, "Not Found"

    def _shown(self, pull):
        if pull["state"] == "open" and "fork" not in pull:
            pull["sha"] = git(self.bare, "rev-parse", pull["head"]).strip()
        number, state, source = pull["number"], pull["state"], pull.get("fork", 3)
        shown = {"id": 900 + number, "title": pull["title"]}
        if self.is_github:
            shown |= {"number": number, "html_url": f"{self.url}/pull/{number}", "body": pull["body"]}
            shown |= {"merged_at": "2020-01-01T00:00:00Z" if state == "merged" else None}
            return shown | {
                "state": state.replace("merged", "closed"),
                "head": {"ref": pull["head"], "sha": pull["sha"], "repo": {"id": source}},
                "base": {"ref": pull["base"], "repo": {"id": 3}},
            }
        shown |= {
            "iid": number,
            "web_url": f"{self.url}/pull/{number}",
            "description": pull["body"],
            "sha": pull["sha"],
            "source_branch": pull["head"],
            "target_branch": pull["base"],
        }
        return shown | {"state": state.replace("open", "opened"), "source_project_id": source, "target_project_id": 3}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
