"""A tool server that asks for a client certificate and requires bound tokens.

`/other` checks against the server's certificate instead. Uvicorn cannot show a client's certificate.
"""

import json
import os
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from surety_sdk import Broker, Refused, Verifier

verifier = Verifier(
    Broker.from_environment(),
    "payments",
    os.environ["SURETY_SERVICE_KEY"],
    environment="development",
    allow_simulated=True,
    require_binding=True,
)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        certificate = self.connection.getpeercert(binary_form=True)
        if self.path == "/other":
            certificate = ssl.PEM_cert_to_DER_cert(Path("tls.pem").read_text())
        token = self.headers["authorization"].split()[1]
        try:
            status, answer = 200, verifier.verify(token, f"payments.{self.path[1:]}", {}, certificate).subject
        except Refused as refused:
            status, answer = 401, refused.code
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.pem", "tls.key")
tls.load_verify_locations(os.environ["SURETY_CA"])
tls.verify_mode = ssl.CERT_OPTIONAL
server = HTTPServer(("127.0.0.1", 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(json.dumps({"url": f"https://127.0.0.1:{server.server_port}"}), flush=True)
server.serve_forever()
