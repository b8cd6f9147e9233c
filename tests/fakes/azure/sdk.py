"""Microsoft's own clients, pointed at a fake and at nothing else."""

from typing import Any

from azure.batch import BatchServiceClient
from azure.identity import ClientSecretCredential
from azure.mgmt.containerinstance import ContainerInstanceManagementClient
from msrest.authentication import BasicTokenAuthentication

from fakes.azure.identity import CLIENT, SUBSCRIPTION, TENANT
from fakes.azure.server import Service


def options(fake: Service) -> dict[str, Any]:
    """Instance discovery would ask the real Microsoft Entra about the fake's address."""
    trusting = {"connection_verify": str(fake.authority.cert), "use_env_settings": False}
    return {"authority": fake.tls_url, "disable_instance_discovery": True, **trusting}


def credential(fake: Service) -> ClientSecretCredential:
    return ClientSecretCredential(TENANT, CLIENT, fake.identity.secret, **options(fake))


def aci_client(fake: Service) -> ContainerInstanceManagementClient:
    return ContainerInstanceManagementClient(
        credential(fake),
        SUBSCRIPTION,
        base_url=fake.tls_url,
        connection_verify=str(fake.authority.cert),
        use_env_settings=False,
        polling_interval=0.1,
    )


def batch_client(fake: Service) -> Any:
    token = credential(fake).get_token("https://batch.core.windows.net//.default").token
    untyped: Any = BatchServiceClient
    client = untyped(BasicTokenAuthentication({"access_token": token}), fake.url)
    client.config.proxies.use_env_settings = False
    return client
