"""A Cloud Storage emulator on loopback, behind a proxy that can be slow or fail."""

import contextlib
import http.client
import http.server
import itertools
import threading
import time

from gcp_storage_emulator.server import create_server

from support import free_port


class Proxy(http.server.ThreadingHTTPServer):
    fail_every = slow_every = 0

    def __init__(self, backend):
        super().__init__(("127.0.0.1", 0), Handler)
        self.backend, self.counter, self.requests, self.failures = (
            backend,
            itertools.count(1),
            [],
            0,
        )
        self.turn = threading.Lock()  # The emulator takes one request at a time.
        address = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"STORAGE_EMULATOR_HOST": address, "TENSORSTORE_GCS_HTTP_URL": address}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, number = self.server, next(self.server.counter)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path, self.headers.get("Range")))
        if proxy.slow_every and number % proxy.slow_every == 0:
            time.sleep(0.3)
        if proxy.fail_every and number % proxy.fail_every == 0:
            proxy.failures += 1
            return self.answer(503, [], b'{"error": {"code": 503, "message": "Backend Error"}}')
        with (
            proxy.turn,
            contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.backend)) as backend,
        ):
            backend.request(self.command, self.path, body, dict(self.headers))
            response = backend.getresponse()
            content = response.read()
        self.answer(response.status, response.getheaders(), content)

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = forward


@contextlib.contextmanager
def emulated_bucket():
    """Serves gs://bucket to processes that are given the proxy's `environment`."""
    port = free_port()
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    emulator.start()
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            emulator.stop()
