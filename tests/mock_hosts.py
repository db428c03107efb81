"""Servers on loopback that stand in for the internet, and a server configuration that leads to them."""

import hashlib
import json
import select
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ADDRESS = "127.0.0.2"
NAMES = {
    ADDRESS: "packages.test git.test api.test a.cdn.test other.test wrong-name.test",
    "127.0.0.3": "inner.cdn.test",
    "127.0.0.1": "self.test",
}
CERTIFIED = "DNS:packages.test,DNS:git.test,DNS:api.test"


class Site(SimpleHTTPRequestHandler):
    """Serves a folder. /echo describes its request, and a few other paths answer in other ways."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def parse_request(self):
        is_valid = super().parse_request()
        self.server.seen.append((self.requestline, dict(self.headers) if is_valid else {}))
        return is_valid

    def copyfile(self, source, _):
        self.connection.sendfile(source)

    def do_GET(self):
        if "/echo" in self.path:
            self.do_POST()
        elif self.path == "/chunked":
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
            )
        elif self.path in ("/until-close", "/short"):
            length = b"Content-Length: 9\r\n" * (self.path == "/short")
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + length + b"\r\nabc")
            self.close_connection = True
        elif self.path == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\nhello ")
            self.wfile.write(self.rfile.readline())
            self.close_connection = True
        elif self.path == "/hang":
            self.rfile.read()
        else:
            super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (
            chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            body += chunk
        headers = [each for each in self.headers.items() if each[0] != "Authorization"]
        answer = json.dumps([self.requestline, headers, hashlib.sha256(body).hexdigest()]).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer), answer))

    def do_PUT(self):
        """Refuses without reading the body."""
        self.wfile.write(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
        gone = select.poll()
        gone.register(self.connection, select.POLLRDHUP)
        gone.poll(20_000)
        self.close_connection = True

    def do_CONNECT(self):
        """As an upstream proxy, which knows every name as the mocks' address."""
        with socket.create_connection((ADDRESS, int(self.path.rpartition(":")[2]))) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            senders = list(other)
            while far in senders:
                ready = select.select(senders, [], [])[0][0]
                other[ready].sendall(data := ready.recv(65536))
                if not data:
                    senders.remove(ready)
        self.close_connection = True


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """Clients break off on purpose."""

    def server_bind(self):
        """Without the look-up of its own name."""
        self.socket.bind(self.server_address)
        self.port = self.socket.getsockname()[1]


class MockHosts:
    def __init__(self, folder):
        self.folder, self.files = folder, folder / "files"
        self.files.mkdir()
        (self.files / "hello").write_text("hello\n")
        (folder / "hosts").write_text("".join(f"{address} {names}\n" for address, names in NAMES.items()))
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        usage = ["-addext", "keyUsage=critical,keyCertSign"]
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", f"subjectAltName={CERTIFIED}"]
        for name, more in (("ca", usage), ("site", [*signed, "-addext", "basicConstraints=CA:FALSE"])):
            files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
            subprocess.run([*new, *files, *more], cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "site.crt", folder / "site.key")
        self._servers = [_Server((ADDRESS, 0), partial(Site, directory=self.files)) for _ in range(3)]
        self.http, self.https, self.upstream = self._servers
        self.https.socket = context.wrap_socket(
            self.https.socket, server_side=True, do_handshake_on_connect=False
        )
        for server in self._servers:
            server.seen = []
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()

    def server_environment(self):
        """Names come from our own file, and the C library makes no attempt at any other."""
        return {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/libnss_wrapper.so"))),
            "NSS_WRAPPER_HOSTS": str(self.folder / "hosts"),
            "RES_OPTIONS": "attempts:0",
            "SSL_CERT_FILE": str(self.folder / "ca.crt"),
        }

    def forget(self):
        for server in self._servers:
            server.seen.clear()

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()
