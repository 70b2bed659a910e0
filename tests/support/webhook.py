"""A webhook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Webhook:
    def __init__(self):
        self.status, self.taken, self.refused, self.headers = 200, [], [], None
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                alert, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), hook.status
                hook.headers = self.headers
                (hook.taken if status == 200 else hook.refused).append(alert)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hooks/secret-part"

    def told(self, name):
        return [(alert["kind"], alert["status"]) for alert in self.taken if alert["name"] == name]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
