"""A client of cluster-autoscaler's CloudProvider service, generated from one release's own .proto file."""

import functools
import sys
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

from harness.machine import scratch
from harness.pki import KeyPair
from harness.process import run

RELEASES = ("1.34.2", "1.35")
# The autoscaler's own default.
DEADLINE = 5


@functools.cache
def _compile(specs: Path, release: str) -> Any:
    """Each release gets a pool of its own, since they define the same names."""
    output = scratch("proto") / "descriptors"
    folders = [f"-I{specs / 'externalgrpc' / folder}" for folder in (release, "include")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", *folders]
    run(*protoc, "--include_imports", f"--descriptor_set_out={output}", "externalgrpc.proto")
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file:
        pool.Add(file)
    return pool


def decode_node(specs: Path, encoded: bytes) -> Any:
    node = _compile(specs, RELEASES[0]).FindMessageTypeByName("k8s.io.api.core.v1.Node")
    return message_factory.GetMessageClass(node).FromString(encoded)


class CloudProvider:
    """Each method of the service is a method here, which takes the request's fields as keywords."""

    def __init__(self, specs: Path, release: str, port: int, ca: Path, identity: KeyPair | None) -> None:
        name = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
        self._service = _compile(specs, release).FindServiceByName(name)
        own = (identity.key.read_bytes(), identity.cert.read_bytes()) if identity else ()
        credentials = grpc.ssl_channel_credentials(ca.read_bytes(), *own)
        self._channel = grpc.secure_channel(f"127.0.0.1:{port}", credentials, [("grpc.enable_http_proxy", 0)])

    def __getattr__(self, name: str) -> Any:
        method = self._service.methods_by_name[name]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        call = self._channel.unary_unary(
            f"/{self._service.full_name}/{name}", request.SerializeToString, response.FromString
        )
        return lambda **fields: call(request(**fields), timeout=DEADLINE)
