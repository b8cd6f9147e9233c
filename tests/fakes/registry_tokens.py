"""The service to which a registry's Bearer challenge sends a client. The registry itself checks what it issues."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import cast
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from harness import Authority


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        service, query = cast("TokenService", self.server), parse_qs(urlsplit(self.path).query)
        known = self.headers["Authorization"] == service.authorization
        answer = {"token": service.issue(query["service"][0], query["scope"])} if known else {"details": "who?"}
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


class TokenService(ThreadingHTTPServer):
    """Gives one `USER:PASSWORD` exactly the scopes that it asks for."""

    def __init__(self, login: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, realm = Authority(), f"http://127.0.0.1:{self.server_port}/token"
        self.config = {"realm": realm, "service": "registry", "issuer": "test", "rootcertbundle": str(authority.cert)}
        self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self.scopes: list[str] = []
        self._signer = authority.issue("tokens")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def issue(self, audience: str, scopes: list[str]) -> str:
        """A JWT, signed with ES256."""
        self.scopes += scopes
        parts = (scope.split(":") for scope in scopes)
        access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in parts]
        now = int(time.time())
        claims = {"iss": "test", "aud": audience, "nbf": now - 60, "exp": now + 600, "access": access}
        certificate = ssl.PEM_cert_to_DER_cert(self._signer.cert.read_text())
        header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(certificate).decode()]}
        signed = ".".join(_encode(json.dumps(part).encode()) for part in (header, claims))
        key = serialization.load_pem_private_key(self._signer.key.read_bytes(), None)
        signature = cast("ec.EllipticCurvePrivateKey", key).sign(signed.encode(), ec.ECDSA(hashes.SHA256()))
        return f"{signed}.{_encode(b''.join(half.to_bytes(32) for half in utils.decode_dss_signature(signature)))}"
