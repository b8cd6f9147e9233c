"""Strict, stateful stand-ins for Azure's sign-in, Container Instances, Batch and Service Fabric Mesh."""

from fakes.azure.aci import Aci
from fakes.azure.batch import Batch
from fakes.azure.mesh import Mesh
from fakes.azure.server import Fault

__all__ = ["Aci", "Batch", "Fault", "Mesh"]
