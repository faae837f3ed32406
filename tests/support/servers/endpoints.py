"""A server on loopback that stands where an operator's cloud endpoint or webhook would."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def chat_reply(content, **choice):
    return {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": "stop", **choice}]}


class Endpoint:
    """`answer(request)` gives a JSON value, bytes, or (status, headers, bytes). `requests` keeps all that came."""

    def __init__(self):
        self.requests, self.answer = [], None
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                value = None if self.headers.get_content_maintype() == "multipart" else json.loads(body)
                request = SimpleNamespace(path=self.path, headers=self.headers, body=body, json=value)
                endpoint.requests.append(request)
                answer = endpoint.answer(request)
                status, headers, data = answer if isinstance(answer, tuple) else (200, {}, answer)
                data = data if isinstance(data, bytes) else json.dumps(data).encode()
                with contextlib.suppress(OSError):  # the caller may have given up
                    self.send_response(status)
                    for name, value in {"Content-Length": len(data), **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(data)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def will(self, answer):
        self.requests, self.answer = [], answer if callable(answer) else lambda request: answer

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
