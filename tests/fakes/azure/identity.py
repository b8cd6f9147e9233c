"""Microsoft Entra's token endpoint, and the token endpoint of a VM's metadata service."""

import json
import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from fakes.azure.swagger import Json
from harness import scratch

TENANT = "aaaaaaaa-0000-0000-0000-000000000001"
SUBSCRIPTION = "bbbbbbbb-0000-0000-0000-000000000002"
CLIENT = "cccccccc-0000-0000-0000-000000000003"
MANAGED_CLIENT = "dddddddd-0000-0000-0000-000000000004"
_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


def _refusal(status: int, error: str, description: str) -> tuple[int, Json]:
    return status, {"error": error, "error_description": f"{description}\r\nTrace ID: {secrets.token_hex(8)}"}


class Identity:
    def __init__(self) -> None:
        self.secret = "first~secret+&=/é"
        self.assertion = "first.federated.token"
        self.lifetime = 3600
        # The way in of each token that was issued: secret, federated or managed.
        self.issued: list[str] = []
        self._expired: set[str] = set()
        self._tokens: dict[str, tuple[str, float]] = {}

    def expire_tokens(self) -> None:
        self._tokens = {token: (audience, 0) for token, (audience, _) in self._tokens.items()}

    def expire_secret(self) -> None:
        """Ends the present secret and its tokens. `secret` is then the one that replaces it."""
        self._expired.add(self.secret)
        self.secret = secrets.token_urlsafe()
        self.expire_tokens()

    def auth_file(self, url: str, path: Path | None = None, encoding: str = "utf-8") -> Path:
        """As `az ad sp create-for-rbac --sdk-auth` prints it, with the fake's addresses."""
        content = {
            "clientId": CLIENT,
            "clientSecret": self.secret,
            "subscriptionId": SUBSCRIPTION,
            "tenantId": TENANT,
            "activeDirectoryEndpointUrl": url,
            "resourceManagerEndpointUrl": f"{url}/",
        }
        path = path or scratch("azure") / "auth.json"
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding=encoding, newline="\r\n")
        return draft.replace(path)

    def refuses(self, authorization: str, audiences: set[str]) -> str | None:
        audience, expiry = self._tokens.get(authorization.removeprefix("Bearer "), ("", 0))
        if not audience:
            return "InvalidAuthenticationToken"
        if audience not in audiences:
            return "InvalidAuthenticationTokenAudience"
        return "ExpiredAuthenticationToken" if expiry < time.time() else None

    def answer(
        self, origin: str, path: str, form: Mapping[str, str], headers: Mapping[str, str]
    ) -> tuple[int, Json] | None:
        """None for a path that is not the sign-in's."""
        if path.endswith("/.well-known/openid-configuration"):
            base = f"{origin}/{TENANT}"
            return 200, {
                "issuer": f"{base}/v2.0",
                "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
                "token_endpoint": f"{base}/oauth2/v2.0/token",
            }
        if path == "/metadata/identity/oauth2/token":
            return self._managed(form, headers)
        if path == f"/{TENANT}/oauth2/v2.0/token":
            return self._client_credentials(form)
        if path.endswith("/oauth2/v2.0/token"):
            return _refusal(400, "invalid_request", "AADSTS90002: Tenant not found.")
        return None

    def _client_credentials(self, form: Mapping[str, str]) -> tuple[int, Json]:
        if form.get("grant_type") != "client_credentials" or not form.get("scope", "").endswith("/.default"):
            return _refusal(400, "invalid_scope", "AADSTS1002012: The grant or its scope is not valid.")
        if form.get("client_id") != CLIENT:
            return _refusal(400, "unauthorized_client", "AADSTS700016: The application was not found.")
        audience = form["scope"].removesuffix("/.default")
        if form.get("client_assertion_type") == _ASSERTION_TYPE:
            if form.get("client_assertion") != self.assertion:
                return _refusal(401, "invalid_client", "AADSTS700024: Client assertion is not within its valid time.")
            return 200, self._issue("federated", audience)
        if form.get("client_secret") in self._expired:
            return _refusal(401, "invalid_client", "AADSTS7000222: The provided client secret keys are expired.")
        if form.get("client_secret") != self.secret:
            return _refusal(401, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
        return 200, self._issue("secret", audience)

    def _managed(self, query: Mapping[str, str], headers: Mapping[str, str]) -> tuple[int, Json]:
        if headers.get("metadata") != "true" or query.get("api-version") != "2018-02-01" or "resource" not in query:
            return _refusal(400, "invalid_request", "A required header or parameter is missing.")
        if query.get("client_id", MANAGED_CLIENT) != MANAGED_CLIENT:
            return _refusal(400, "invalid_request", "Identity not found")
        # This service writes its numbers as strings.
        times = {"expires_in": str(self.lifetime), "expires_on": str(int(time.time()) + self.lifetime)}
        return 200, self._issue("managed", query["resource"]) | times | {"resource": query["resource"]}

    def _issue(self, way: str, audience: str) -> Json:
        token = secrets.token_urlsafe()
        self._tokens[token] = (audience, time.time() + self.lifetime)
        self.issued.append(way)
        return {"token_type": "Bearer", "access_token": token, "expires_in": self.lifetime}
