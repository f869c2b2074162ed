"""An HTTP server on loopback that keeps what Apprise sends it."""

import http.server
import json
import threading

from tests.support.harness import until


class Inbox:
    def __init__(self):
        self.messages = messages = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(500 if "broken" in self.path else 200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/"
        self.settings = f"\n[notify]\nurls = ['{self.url}']\n"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def expect(self, title):
        return until(lambda: [each for each in self.messages if title in each["title"]])[0][
            "message"
        ]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
