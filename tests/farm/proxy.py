"""A proxy in front of a test's farm, which does to each exchange what the test says."""

import http.server
import threading


class Proxy:
    """`meddle(path, forward)` returns the status, the headers and the body to answer with.

    `forward()` gets those from the farm. A Content-Length that is too large cuts the reply short.
    """

    def __init__(self, farm, meddle, prefix=""):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                assert self.path.startswith(prefix)
                path = self.path.removeprefix(prefix)
                kept = {
                    key: self.headers[key] for key in ["Idempotency-Key"] if key in self.headers
                }

                def forward(to=path):
                    status, reply = farm.call(self.command, to, body or None, **kept)
                    return status, {"Croft-Version": "0"}, reply

                status, headers, reply = meddle(path, forward)
                self.send_response(status)
                for key, value in {"Content-Length": len(reply), **headers}.items():
                    self.send_header(key, value)
                self.end_headers()
                self.wfile.write(reply)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}{prefix}/"
        self.machine = farm.machine(CROFT_FARM=self.url)

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
