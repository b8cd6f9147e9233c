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

IDENTITY_TOKEN = "refresh+me/=="


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        service, query = cast("TokenService", self.server), parse_qs(urlsplit(self.path).query)
        self._answer(self.headers["Authorization"] == service.authorization, query, "token")

    def do_POST(self) -> None:
        """OAuth's refresh grant, for which `docker login` keeps an identity token."""
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        is_form = self.headers["Content-Type"] == "application/x-www-form-urlencoded" and "client_id" in form
        grant = (form.get("grant_type"), form.get("refresh_token"))
        self._answer(is_form and grant == (["refresh_token"], [IDENTITY_TOKEN]), form, "access_token")

    def _answer(self, known: bool, asked: dict[str, list[str]], field: str) -> None:
        service = cast("TokenService", self.server)
        status = service.outage or (200 if known else 401)
        answer = {field: service.issue(asked["service"][0], asked["scope"])} if status == 200 else {"details": "no"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


class TokenService(ThreadingHTTPServer):
    """Gives one `USER:PASSWORD`, and the identity token, exactly the scopes that it asks for."""

    def __init__(self, login: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, realm = Authority(), f"http://127.0.0.1:{self.server_port}/token"
        self.config = {"realm": realm, "service": "registry", "issuer": "test", "rootcertbundle": str(authority.cert)}
        self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self.scopes: list[str] = []
        # The status of every answer, while it is set.
        self.outage: int | None = None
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
