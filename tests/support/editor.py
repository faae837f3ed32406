"""A small editor that talks to `maskwire lsp` over its standard input and output, and counts in UTF-16."""

import itertools
import json
import queue
import re
import subprocess
import threading

from tests.support.servers.processes import PATIENCE_SECONDS
from tests.support.servers.stack import MASKWIRE, clean_environment


def position(text, marker):
    """The protocol's position of the first `marker` in a text."""
    lines = re.split("\r\n|\r|\n", text[: text.index(marker)])
    return {"line": len(lines) - 1, "character": len(lines[-1].encode("utf-16-le")) // 2}


def offset(text, place):
    starts = [0, *(found.end() for found in re.finditer("\r\n|\r|\n", text))]
    start = starts[place["line"]]
    return start + len(text[start:].encode("utf-16-le")[: 2 * place["character"]].decode("utf-16-le"))


def marked(text, ranged):
    """The text that a diagnostic covers."""
    return text[offset(text, ranged["range"]["start"]) : offset(text, ranged["range"]["end"])]


def edited(text, edits):
    spans = [(offset(text, e["range"]["start"]), offset(text, e["range"]["end"]), e["newText"]) for e in edits]
    for start, end, new in sorted(spans, reverse=True):
        text = text[:start] + new + text[end:]
    return text


class Editor:
    """`published` has every set of diagnostics that has been read so far, and `messages` what was told."""

    def __init__(self, env=None):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*MASKWIRE, "lsp"], stdin=pipe, stdout=pipe, env=clean_environment() | (env or {})
        )
        self._inbox, self._numbers, self._versions = queue.Queue(), itertools.count(1), {}
        self.published, self.messages = [], []
        threading.Thread(target=self._read, daemon=True).start()
        self.request("initialize", processId=None, rootUri=None, capabilities={})
        self.notify("initialized")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self._send({"id": 0, "method": "shutdown"})
            self._wait(lambda message: message.get("id") == 0)
            self._send({"method": "exit"})
            self.process.stdin.close()
            assert self.process.wait(PATIENCE_SECONDS) == 0
        finally:
            self.process.kill()

    def notify(self, method, **params):
        self._send({"method": method, "params": params})

    def request(self, method, **params):
        self._send({"id": (number := next(self._numbers)), "method": method, "params": params})
        answer = self._wait(lambda message: message.get("id") == number)
        assert "error" not in answer, answer
        return answer["result"]

    def ask(self, method, path, **params):
        return self.request(f"textDocument/{method}", textDocument={"uri": path.as_uri()}, **params)

    def command(self, name, *arguments):
        return self.request("workspace/executeCommand", command=f"maskwire.{name}", arguments=arguments)

    def told(self, words):
        """Waits for a message to the author that has these words."""
        if not any(words in each for each in self.messages):
            self._wait(lambda _: any(words in each for each in self.messages))

    def type(self, path, text):
        """Opens a file with this text, or changes its text. Nothing is written to disk."""
        is_open, self._versions[path] = path in self._versions, next(self._numbers)
        document = {"uri": path.as_uri(), "version": self._versions[path]}
        if is_open:
            self.notify("textDocument/didChange", textDocument=document, contentChanges=[{"text": text}])
        else:
            self.notify("textDocument/didOpen", textDocument=document | {"languageId": "", "text": text})

    def save(self, path, text):
        path.write_text(text, encoding="utf-8")
        self.type(path, text)
        self.notify("textDocument/didSave", textDocument={"uri": path.as_uri()})

    def close(self, path):
        del self._versions[path]
        self.notify("textDocument/didClose", textDocument={"uri": path.as_uri()})

    def diagnostics(self, path, until=lambda found: True):
        """Waits for the next diagnostics of a file's current text that satisfy `until`. Hints are left out."""

        def wanted(message):
            params = message.get("params", {})
            if (params.get("uri"), params.get("version")) != (path.as_uri(), self._versions[path]):
                return False
            found[:] = [each for each in params["diagnostics"] if each["severity"] < 4]
            return all(each["code"] != "slow" for each in found) and until(found)

        found = []
        self._wait(wanted)
        return found

    def check(self, path, text):
        self.type(path, text)
        return self.diagnostics(path)

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _wait(self, is_wanted):
        while True:
            message = self._inbox.get(timeout=PATIENCE_SECONDS)
            assert message is not None, "the server ended"
            if message.get("method") == "textDocument/publishDiagnostics":
                self.published.append(message["params"])
            if message.get("method") == "window/showMessage":
                self.messages.append(message["params"]["message"])
            if is_wanted(message):
                return message

    def _read(self):
        with self.process.stdout as output:
            while headers := b"".join(itertools.takewhile(bytes.strip, output)):
                self._inbox.put(json.loads(output.read(int(re.search(rb"Length: (\d+)", headers)[1]))))
        self._inbox.put(None)
