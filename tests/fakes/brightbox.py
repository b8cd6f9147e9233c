"""A strict fake of the Brightbox API. What it would not expect of a careful client is refused and noted in `misuse`."""

import base64
import itertools
import json
import secrets
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

type Object = dict[str, Any]
type Reply = tuple[int, Any]

ACCOUNT = "acc-fake1"
# Each with its secret, and the one grant that it may use.
CLIENTS = {"cli-fake1": ("client-s3cret", "client_credentials"), "app-fake1": ("app-s3cret", "password")}
USER, PASSWORD = "ann@example.org", "pass wörd&="
LIMIT_REACHED: Reply = (403, {"error_name": "Forbidden", "errors": ["Account limit reached, please contact support"]})

_NOT_FOUND: Reply = (404, {"error_name": "missing_resource", "errors": ["Resource not found"]})
_CONFLICT: Reply = (409, {"error_name": "resource_conflict", "errors": ["The server's state does not allow this"]})
_PREFIXES = {
    "config_maps": "cfg",
    "images": "img",
    "server_groups": "grp",
    "server_types": "typ",
    "servers": "srv",
    "zones": "zon",
}
_NESTED_SERVER = ("id", "resource_type", "name", "status", "locked", "created_at", "deleted_at")
_CREATE_FIELDS = {"image", "name", "server_type", "zone", "user_data", "server_groups"}


@dataclass(frozen=True)
class Fault:
    """The answer to one create. With `after_creating` the server is made all the same."""

    reply: Reply
    after_creating: bool = False


class Brightbox:
    def __init__(self) -> None:
        self.misuse: list[str] = []
        self.requests: list[tuple[str, str]] = []
        self.creates: list[Object] = []
        # One entry is used up by each create; None lets it succeed.
        self.create_faults: list[Fault | None] = []
        # Requests wait for as long as this is true.
        self.stalled = False
        self.down = False
        # Each token's grant.
        self.tokens: dict[str, str] = {}
        self.objects: dict[str, dict[str, Object]] = {collection: {} for collection in _PREFIXES}
        self._serials = itertools.count(1)
        self._lock = threading.RLock()
        self.zone = self.add("zones", handle="gb1-a")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def add(self, collection: str, **fields: Any) -> Object:
        with self._lock:
            key = f"{_PREFIXES[collection]}-{next(self._serials):05}"
            self.objects[collection][key] = {"id": key, "resource_type": collection.removesuffix("s"), **fields}
            return self.objects[collection][key]

    def add_image(self, name: str, year: int = 2024, **fields: Any) -> Object:
        usual = {"status": "available", "arch": "x86_64", "official": True, "created_at": f"{year}-01-01T00:00:00.000Z"}
        return self.add("images", name=name, **usual | fields)

    def add_type(self, handle: str, cores: int, ram: int, disk_size: int) -> Object:
        return self.add("server_types", handle=handle, status="available", cores=cores, ram=ram, disk_size=disk_size)

    def add_server(self, groups: list[Object], image: Object, server_type: Object, **fields: Any) -> Object:
        usual = {"name": "", "status": "active", "locked": False, "zone": self.zone, "deleted_at": None}
        usual |= {"created_at": "2024-01-01T00:00:00.000Z", "server_groups": groups}
        return self.add("servers", image=image, server_type=server_type, **usual | fields)

    def members(self, group: Object) -> list[Object]:
        with self._lock:
            return [server for server in self.objects["servers"].values() if group in server["server_groups"]]

    def settle(self) -> None:
        """Servers that are being created become active, and those being deleted leave their groups."""
        with self._lock:
            for server in self.objects["servers"].values():
                if server["status"] == "creating":
                    server["status"] = "active"
                elif server["status"] == "deleting":
                    server |= {"status": "deleted", "deleted_at": "2024-01-02T00:00:00.000Z", "server_groups": []}

    def answer(self, method: str, target: str, authorization: str, content_type: str, body: bytes) -> Reply:
        url = urlsplit(target)
        self.requests.append((method, url.path))
        while self.stalled:
            time.sleep(0.05)
        with self._lock:
            if self.down:
                return 503, {"error_name": "service_unavailable", "errors": ["Down for maintenance"]}
            if (method, url.path) == ("POST", "/token"):
                is_json = content_type.startswith("application/json")
                return self._sign_in(authorization, json.loads(body) if is_json else dict(parse_qsl(body.decode())))
            grant = self.tokens.get(authorization.removeprefix("Bearer "))
            if not grant:
                return 401, {"error": "invalid_token", "error_description": "No such OAuth token"}
            if dict(parse_qsl(url.query)) not in [{"account_id": ACCOUNT}] + [{}] * (grant != "password"):
                return self._refuse(f"query {url.query!r} with grant {grant}")
            match method, url.path.split("/")[1:]:
                case "GET", ["1.0", collection] if collection in self.objects:
                    return 200, [self._view(item) for item in self.objects[collection].values()]
                case "GET", ["1.0", collection, key] if collection in self.objects:
                    item = self.objects[collection].get(key)
                    return (200, self._view(item)) if item else _NOT_FOUND
                case "POST", ["1.0", "servers"] if content_type.startswith("application/json"):
                    return self._create(json.loads(body))
                case "DELETE", ["1.0", "servers", key]:
                    return self._destroy(key)
            return self._refuse(f"{method} {url.path}")

    def _refuse(self, why: str) -> Reply:
        self.misuse.append(why)
        return 422, {"error_name": "unprocessable_entity", "errors": [why]}

    def _sign_in(self, authorization: str, form: dict[str, str]) -> Reply:
        client, _, secret = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        if CLIENTS.get(client) != (secret, form.get("grant_type")):
            return 401, {"error": "invalid_client"}
        if form.get("scope", "infrastructure") != "infrastructure":
            return self._refuse(f"scope {form['scope']}")
        token = {"access_token": secrets.token_hex(), "token_type": "Bearer", "scope": "infrastructure"}
        if form["grant_type"] == "password":
            if (form.get("username"), form.get("password")) != (USER, PASSWORD):
                return 400, {"error": "invalid_grant", "error_description": "Wrong user name or password"}
            token["refresh_token"] = secrets.token_hex()
        self.tokens[token["access_token"]] = form["grant_type"]
        return 200, {**token, "expires_in": 7200}

    def _view(self, item: Object) -> Object:
        if item["resource_type"] != "server_group":
            return item
        return {**item, "servers": [{key: server[key] for key in _NESTED_SERVER} for server in self.members(item)]}

    def _find(self, collection: str, name: str) -> Object:
        return next(item for item in self.objects[collection].values() if name in (item["id"], item.get("handle")))

    def _create(self, body: Object) -> Reply:
        self.creates.append(body)
        try:
            groups = [self._find("server_groups", group) for group in body.get("server_groups", [])]
            image, server_type = self._find("images", body["image"]), self._find("server_types", body["server_type"])
            zone = self._find("zones", body["zone"]) if "zone" in body else self.zone
            base64.b64decode(body.get("user_data", ""), validate=True)
        except (KeyError, StopIteration, TypeError, ValueError) as error:
            return self._refuse(f"a create with a missing or wrong value: {error!r}")
        if body.keys() - _CREATE_FIELDS or len({group["id"] for group in groups}) < len(groups):
            return self._refuse("a create with an unknown field or a repeated group")
        fault = self.create_faults.pop(0) if self.create_faults else None
        if fault and not fault.after_creating:
            return fault.reply
        server = self.add_server(groups, image, server_type, name=body.get("name", ""), zone=zone, status="creating")
        return fault.reply if fault else (202, server)

    def _destroy(self, key: str) -> Reply:
        server = self.objects["servers"].get(key)
        if not server:
            return _NOT_FOUND
        if server["locked"] or server["status"] in ("deleting", "deleted"):
            return _CONFLICT
        server["status"] = "deleting"
        return 202, server

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _handler(cloud: Brightbox) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def serve(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            authorization, content_type = self.headers.get("Authorization", ""), self.headers.get("Content-Type", "")
            status, answer = cloud.answer(self.command, self.path, authorization, content_type, body)
            text = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = do_PUT = do_DELETE = serve

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler
