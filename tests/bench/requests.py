"""What each way of writing a pod's status or an event costs the API server."""

import itertools
import json
import statistics
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import meters, pods
from bench.load import CONNECTIONS
from bench.report import Figures
from bench.subjects import NODE
from harness import Cluster, DavitNode, Namespace, Object, wait_for

_JSON, _PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_MAGIC = b"k8s\0"
_ROUNDS, _PER_ROUND = 7, 100

# The method, the path, the body and its type.
type _Request = tuple[str, str, bytes, str]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(value)) + value


class _Model:
    """A pod that Davit has started, and one of its events, from which all requests are made."""

    def __init__(self, ns: Namespace) -> None:
        self._ns = ns
        ns.create(pods.plain("model"))
        self.status = ns.wait_ready("model")["status"]
        self.event = wait_for(lambda: ns.events("model"), "an event")[0]
        self._encoded = {"pods": self._encode("pods", "model"), "events": self._encode("events", self._event_name)}

    @property
    def _event_name(self) -> str:
        return str(self.event["metadata"]["name"])

    def _encode(self, resource: str, name: str) -> bytes:
        return self._ns.api.exchange("GET", self._ns.api.path(resource, name), b"", {"Accept": _PROTOBUF})

    def as_protobuf(self, resource: str, metadata: Object) -> bytes:
        """Protobuf lets a later field replace an earlier one, so the model needs no parsing to get another name."""
        numbers = {"name": 1, "uid": 5, "resourceVersion": 6}
        fields = b"".join(_field(number, metadata.get(key, "").encode()) for key, number in numbers.items())
        envelope = self._encoded[resource].removeprefix(_MAGIC)
        # The envelope holds the type, which is short, and then the object.
        rest = envelope[2 + envelope[1] + 1 :]
        digits = next(index for index, byte in enumerate(rest, 1) if byte < 128)
        length = sum((byte & 127) << 7 * index for index, byte in enumerate(rest[:digits]))
        return _MAGIC + envelope[: 2 + envelope[1]] + _field(2, rest[digits : digits + length] + _field(1, fields))


def _status_writes(model: _Model, path: str, pod: Object) -> dict[str, _Request]:
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    operations = [{"op": "add", "path": f"/status/{key}", "value": value} for key, value in model.status.items()]
    patch, whole = (
        json.dumps({"status": model.status}),
        json.dumps(pod | {"metadata": metadata, "status": model.status}),
    )
    return {
        "Status, JSON patch": ("PATCH", path, json.dumps(operations).encode(), "application/json-patch+json"),
        "Status, strategic merge patch": ("PATCH", path, patch.encode(), "application/strategic-merge-patch+json"),
        "Status, update in JSON": ("PUT", path, whole.encode(), _JSON),
        "Status, update in protobuf": ("PUT", path, model.as_protobuf("pods", metadata), _PROTOBUF),
    }


def _batches(ns: Namespace, model: _Model, names: Iterator[str]) -> dict[str, list[_Request]]:
    batches = defaultdict(list)
    events = ns.api.path("events", fieldValidation="Ignore")
    for index in range(4 * _PER_ROUND):
        pod = ns.create(pods.plain(name := next(names)))
        path = ns.api.path("pods", f"{name}/status", fieldValidation="Ignore")
        kind, request = list(_status_writes(model, path, pod).items())[index % 4]
        batches[kind].append(request)
    for _ in range(_PER_ROUND):
        as_json = json.dumps(model.event | {"metadata": {"name": next(names)}}).encode()
        batches["Event in JSON"].append(("POST", events, as_json, _JSON))
        batches["Event in protobuf"].append(
            ("POST", events, model.as_protobuf("events", {"name": next(names)}), _PROTOBUF)
        )
    return batches


def compare() -> Figures:
    """The median of several rounds, in milliseconds of CPU time for one request."""
    with Cluster(controllers=False, audit=False) as cluster, ThreadPoolExecutor(CONNECTIONS) as senders:
        ns = Namespace(cluster)
        with DavitNode(cluster, name=NODE).wait_ready():
            model = _Model(ns)
        # As a kubelet's watch does, this has the server encode each change once more.
        threading.Thread(target=deque, args=(ns.api.watch("pods", resourceVersion=0), 0), daemon=True).start()

        def send(request: _Request) -> None:
            method, path, body, content_type = request
            accept = _METADATA_ONLY.replace(_JSON, _PROTOBUF) if content_type == _PROTOBUF else _METADATA_ONLY
            ns.api.exchange(method, path, body, {"Content-Type": content_type, "Accept": accept})

        names, costs = (f"o{number}" for number in itertools.count()), defaultdict(list)
        for _ in range(_ROUNDS):
            for kind, requests in _batches(ns, model, names).items():
                before = meters.cpu_seconds(cluster.api_server)
                list(senders.map(send, requests))
                costs[kind].append(1000 * (meters.cpu_seconds(cluster.api_server) - before) / _PER_ROUND)
    return {kind: statistics.median(each) for kind, each in costs.items()}
