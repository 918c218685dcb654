"""Loopback servers for kubeconfigs to point at: one that says who asked, and a proxy that leads only to that one."""

import json
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """Answers with the server's port, the path, and all that identifies the client."""
        seen = {"port": self.server.server_port, "path": self.path.partition("?")[0]}
        for name in {name.lower() for name in self.headers}:
            if name.startswith(("authorization", "impersonate-")):
                seen[name] = self.headers.get_all(name)
        if isinstance(self.connection, ssl.SSLSocket) and (certificate := self.connection.getpeercert()):
            seen["certificate"] = certificate["subjectAltName"][0][1]
        self.server.requests.append(self.path)
        self.send_response(401 if self.headers["Authorization"] in self.server.refused else 200)
        self.send_header("Content-Length", str(len(body := json.dumps(seen).encode())))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        if self.server.leads_to is None:
            return self.send_error(407)
        with socket.create_connection(("127.0.0.1", self.server.leads_to)) as upstream, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        return None

    def log_message(self, *_):
        pass


@contextmanager
def echo_server(certificate=None, clients=None, leads_to=None):
    """With a trustme certificate it speaks TLS. With `leads_to`, it tunnels to that port whatever it is asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.refused, server.leads_to = [], set(), leads_to
        server.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(tls)
            if clients:
                clients.configure_trust(tls)
                tls.verify_mode = ssl.CERT_OPTIONAL
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
