"""The far ends of pages, on loopback."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cret"
HOSTILE = "$(touch pwned) `touch pwned` '\"; \x1b]0;x\x07 \r\n<11>1 forged \u2028 \\xff"


def alert(kind="guard", **fields):
    common = {"machine": "lab-1", "boot": "b", "seq": 1, "time": 1.5, "wall": "w", "cpu": 0}
    return common | {"type": "alert", "kind": kind, "detail": "", "severity": "high"} | fields


def pages_in(path):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server
        page = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.requests.append((time.monotonic(), self.path, self.headers, page))
        hook.is_open.wait()
        with suppress(OSError):
            status = hook.answer(page)
            while status == "trickle":
                self.wfile.write(b"H")
                time.sleep(0.02)
            self.send_response(status)
            self.send_header("Location", hook.url + "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


class Hook(ThreadingHTTPServer):
    """It answers while `is_open` is set, with the status that `answer` gives."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.requests, self.answer, self.is_open = [], lambda page: 204, threading.Event()
        self.is_open.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def pages(self):
        return [page for *_, page in self.requests]

    def server_close(self):
        self.is_open.set()
        self.shutdown()
        super().server_close()
