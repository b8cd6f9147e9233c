"""`davit autoscaler`, driven by clients generated from cluster-autoscaler's .proto files."""

import base64
import json
import shutil
from contextlib import ExitStack

import grpc
import pytest

from fakes.brightbox import ACCOUNT, CLIENTS, LIMIT_REACHED, PASSWORD, USER, Brightbox, Fault
from harness import DAVIT, PROVIDERS, Authority, Davit, free_port, run, scratch, wait_for
from harness.externalgrpc import RELEASES, CloudProvider, decode_node

CLUSTER = "k8s.example"
JOIN_TOKEN = "kubeadm join --token abcdef.0123456789abcdef"
USER_DATA = base64.b64encode(JOIN_TOKEN.encode()).decode()
AS_CLIENT = {"BRIGHTBOX_CLIENT": "cli-fake1", "BRIGHTBOX_CLIENT_SECRET": CLIENTS["cli-fake1"][0]}
RUNNING, CREATING, DELETING = 1, 2, 3
CA = Authority()
SERVING, CALLER = CA.issue("davit"), CA.issue("cluster-autoscaler")
TLS_FLAGS = ["--cert", SERVING.cert, "--key", SERVING.key, "--client-ca", CA.cert]


def refusal(call, **fields):
    with pytest.raises(grpc.RpcError) as raised:
        call(**fields)
    return f"{raised.value.code().name}: {raised.value.details()}"


def node(server):
    return {"providerID": f"brightbox://{server['id']}"}


class Cloud(Brightbox):
    def __init__(self):
        super().__init__()
        self.image = self.add_image("ubuntu-noble-24.04-amd64-server")
        self.small = self.add_type("2gb.ssd", cores=2, ram=2048, disk_size=30720)
        self.cluster_group = self.add("server_groups", name=CLUSTER)

    def group(self, name, servers=0, **data):
        group = self.add("server_groups", name=name)
        usual = {"server_group": group["id"], "min": "0", "max": "4", "image": "^ubuntu-noble", "type": "2gb.ssd"}
        self.add("config_maps", name=f"{name}.{CLUSTER}", data={**usual, "user_data": USER_DATA, **data})
        for _ in range(servers):
            self.add_server([group], self.image, self.small)
        return group


@pytest.fixture
def cloud():
    with Cloud() as fake:
        yield fake
    assert fake.misuse == []


@pytest.fixture
def serve(specs):
    """Starts Davit and returns it with a client. Whatever a test does, no secret may reach the most verbose log."""
    with ExitStack() as stack:
        started = []

        def start(*arguments, env=None, release=RELEASES[-1]):
            port = free_port()
            command = ["autoscaler", *arguments, "--listen", f"127.0.0.1:{port}", *TLS_FLAGS, "--log-level=trace"]
            started.append(stack.enter_context(Davit(*command, env=env)))
            started[-1].port = port
            started[-1].wait_log("serving node groups")
            return started[-1], CloudProvider(specs, release, port, CA.cert, CALLER)

        yield start
    for secret in (USER_DATA[:16], JOIN_TOKEN, PASSWORD, "s3cret"):
        assert all(secret not in davit.log() for davit in started)


@pytest.fixture
def brightbox(serve, cloud):
    def start(env=AS_CLIENT, **options):
        settings = ["--provider=brightbox", f"--set=cluster-name={CLUSTER}"]
        return serve(*settings, env={"BRIGHTBOX_API_URL": cloud.url, **env}, **options)

    return start


def ready(client):
    def listed():
        try:
            return [client.NodeGroups()]
        except grpc.RpcError:
            return None

    return {group.id: group for group in wait_for(listed, "the groups")[0].nodeGroups}


def target(client, group):
    return client.NodeGroupTargetSize(id=group["id"]).targetSize


def states(client, group):
    return {i.id: i.status.instanceState for i in client.NodeGroupNodes(id=group["id"]).instances}


def wait_states(client, group, expected):
    wait_for(lambda: client.Refresh() and states(client, group) == expected, f"instances {expected}")


@pytest.mark.parametrize("release", RELEASES)
def test_scale_up_refresh_and_scale_down(brightbox, cloud, release):
    extra = cloud.add("server_groups", name="extra")
    cloud.add_image("ubuntu-noble-24.04-amd64-server", year=2023)
    cloud.add_image("ubuntu-noble-24.04-i686-server", year=2025, arch="i686")
    group = cloud.group("workers", 1, min="1", zone="gb1-a", additional_groups=f"{extra['id']}, ,{extra['id']}")
    _, client = brightbox(release=release)
    listed = ready(client)[group["id"]]
    assert (listed.minSize, listed.maxSize, target(client, group)) == (1, 4, 1)

    client.NodeGroupIncreaseSize(id=group["id"], delta=2)
    assert target(client, group) == 3
    wait_for(lambda: len(cloud.members(group)) == 3, "the servers")
    asked = {"name": f"auto.workers.{CLUSTER}", "image": cloud.image["id"], "server_type": cloud.small["id"]}
    asked |= {"zone": "gb1-a", "user_data": USER_DATA}
    asked |= {"server_groups": [group["id"], cloud.cluster_group["id"], extra["id"]]}
    assert cloud.creates == [asked, asked]
    first, second, third = (node(server)["providerID"] for server in cloud.members(group))
    wait_states(client, group, {first: RUNNING, second: CREATING, third: CREATING})
    cloud.settle()
    wait_states(client, group, {first: RUNNING, second: RUNNING, third: RUNNING})
    for provider_id in (second, second.removeprefix("brightbox://")):
        assert client.NodeGroupForNode(node={"providerID": provider_id}).nodeGroup.id == group["id"]

    client.NodeGroupDeleteNodes(id=group["id"], nodes=[{"providerID": first}, {"providerID": third}])
    assert (target(client, group), states(client, group)[first]) == (1, DELETING)
    wait_for(lambda: [s["status"] for s in cloud.members(group)] == ["deleting", "active", "deleting"], "deletes")
    cloud.settle()
    wait_states(client, group, {second: RUNNING})
    client.NodeGroupDeleteNodes(id=group["id"], nodes=[{"providerID": first}])
    assert [method for method, _ in cloud.requests].count("DELETE") == 2


@pytest.mark.parametrize("release", RELEASES)
def test_an_empty_groups_template_and_the_fixed_answers(brightbox, cloud, specs, release):
    cloud.add_type("8gb.nbs", cores=4, ram=8192, disk_size=0)
    group = cloud.group("gpu", type="8gb.nbs", zone=cloud.zone["id"], labels="team=ml", taints="gpu=yes:NoSchedule")
    _, client = brightbox(release=release)
    ready(client)
    answer = client.NodeGroupTemplateNodeInfo(id=group["id"])
    template = decode_node(specs, answer.nodeBytes)
    if release == "1.34.2":
        assert answer.nodeInfo == template
    assert dict(template.metadata.labels) == {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": template.metadata.name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "8gb.nbs",
        "topology.kubernetes.io/zone": "gb1-a",
        "team": "ml",
    }
    assert [(t.key, t.value, t.effect) for t in template.spec.taints] == [("gpu", "yes", "NoSchedule")]
    assert [(c.type, c.status) for c in template.status.conditions] == [("Ready", "True")]
    capacity = {"cpu": 4, "memory": 8 << 30, "ephemeral-storage": 40 << 30, "pods": 110}
    allocatable = capacity | {"memory": (8 << 30) - (8 << 30) * 4 // 100, "ephemeral-storage": 35 << 30}
    for amounts, expected in ((template.status.capacity, capacity), (template.status.allocatable, allocatable)):
        assert {name: int(amount.string) for name, amount in amounts.items()} == expected

    assert refusal(client.NodeGroupGetOptions, id=group["id"]).startswith("UNIMPLEMENTED")
    assert refusal(client.PricingNodePrice).startswith("UNIMPLEMENTED")
    assert refusal(client.PricingPodPrice).startswith("UNIMPLEMENTED")
    assert client.GPULabel().label == "cloud.brightbox.com/gpu-node"
    assert (len(client.GetAvailableGPUTypes().gpuTypes), client.Cleanup().ByteSize()) == (0, 0)
    for foreign in ({"providerID": "aws:///eu-west-1a/i-123"}, {"providerID": "brightbox://srv-other"}, {"name": "n"}):
        answer = client.NodeGroupForNode(node=foreign)
        assert answer.HasField("nodeGroup") and answer.nodeGroup.id == ""


def test_sizes_and_membership_are_enforced_before_the_cloud_hears(brightbox, cloud):
    group, other = cloud.group("workers", 2, min="1"), cloud.group("others", 1)
    _, client = brightbox()
    ready(client)
    one, two = cloud.members(group)
    increase, delete = client.NodeGroupIncreaseSize, client.NodeGroupDeleteNodes
    assert "maximum is 4" in refusal(increase, id=group["id"], delta=3)
    assert "maximum is 4" in refusal(increase, id=group["id"], delta=2**31 - 1)
    assert "positive" in refusal(increase, id=group["id"], delta=0)
    assert refusal(increase, id="grp-none", delta=1).startswith("NOT_FOUND")
    assert "negative" in refusal(client.NodeGroupDecreaseTargetSize, id=group["id"], delta=1)
    assert "0 unfilled" in refusal(client.NodeGroupDecreaseTargetSize, id=group["id"], delta=-1)
    assert "minimum is 1" in refusal(delete, id=group["id"], nodes=[node(one), node(two)])
    assert "not a server of" in refusal(delete, id=group["id"], nodes=[node(one), node(cloud.members(other)[0])])

    # Changes behind Davit's back, with no refresh since.
    two["server_groups"] = []
    assert "minimum is 1" in refusal(delete, id=group["id"], nodes=[node(one)])
    for _ in range(3):
        cloud.add_server([group], cloud.image, cloud.small)
    assert "maximum is 4" in refusal(increase, id=group["id"], delta=1)
    assert target(client, group) == 4
    assert {request for request in cloud.requests if request[0] != "GET"} == {("POST", "/token")}


def test_broken_config_maps_and_an_outage_leave_the_rest_working(brightbox, cloud):
    faults = [{"min": 1}, {"min": "x"}, {"min": "4"}, {"min": "5"}, {"image": "debian"}, {"image": "("}, {"image": ""}]
    faults += [{"image": "img-gone"}, {"type": "huge"}, {"server_group": "grp-gone"}, {"user_data": [USER_DATA]}]
    for number, fault in enumerate(faults):
        cloud.group(f"broken{number}", **fault)
    cloud.group("workers.staging")
    inferred = cloud.group("inferred", 2, image=None, type=None)
    cloud.members(inferred)[0]["status"] = "failed"
    cloud.members(inferred)[1]["status"] = "inactive"
    davit, client = brightbox()
    assert list(ready(client)) == [inferred["id"]]
    assert davit.log().count("skipping config map broken") == len(faults)

    failed, stopped = (instance.status for instance in client.NodeGroupNodes(id=inferred["id"]).instances)
    # cluster-autoscaler destroys a server that is being created and has an error, or is unregistered and has none.
    assert (stopped.instanceState, stopped.errorInfo.errorCode) == (1, "inactive")
    assert (failed.instanceState, failed.errorInfo.errorCode, failed.errorInfo.instanceErrorClass) == (2, "failed", 99)
    cloud.down = True
    assert "maintenance" in refusal(client.Refresh)
    assert "maintenance" in refusal(client.NodeGroupIncreaseSize, id=inferred["id"], delta=1)
    assert (list(ready(client)), target(client, inferred)) == ([inferred["id"]], 2)
    cloud.down = False
    client.NodeGroupIncreaseSize(id=inferred["id"], delta=1)
    (asked,) = wait_for(lambda: cloud.creates, "the create")
    assert [asked[key] for key in ("image", "server_type", "zone")] == [
        x["id"] for x in (cloud.image, cloud.small, cloud.zone)
    ]


def test_a_create_that_half_succeeds_is_counted_and_not_repeated(brightbox, cloud):
    group = cloud.group("workers")
    _, client = brightbox()
    ready(client)
    quoting = (422, {"error_name": "unprocessable_entity", "errors": [f"cannot use {USER_DATA}"]})
    cloud.create_faults = [None, Fault(LIMIT_REACHED), Fault((504, {}), after_creating=True), Fault(quoting)]
    increase = client.NodeGroupIncreaseSize
    assert refusal(increase, id=group["id"], delta=3).startswith("RESOURCE_EXHAUSTED: made 1 of 3 servers: Account")
    assert (target(client, group), len(cloud.creates)) == (1, 2)
    assert refusal(increase, id=group["id"], delta=3).startswith("UNKNOWN")
    assert (target(client, group), len(cloud.creates), len(cloud.members(group))) == (2, 3, 2)
    assert "maximum" in refusal(increase, id=group["id"], delta=3)
    assert USER_DATA[:16] not in refusal(increase, id=group["id"], delta=1)


def test_a_slow_cloud_misses_no_deadline(brightbox, cloud):
    group = cloud.group("workers", 1)
    _, client = brightbox()
    ready(client)
    cloud.stalled = True
    client.Refresh()
    client.NodeGroupIncreaseSize(id=group["id"], delta=3)
    assert "maximum" in refusal(client.NodeGroupIncreaseSize, id=group["id"], delta=1)
    client.NodeGroupDecreaseTargetSize(id=group["id"], delta=-1)
    client.NodeGroupDeleteNodes(id=group["id"], nodes=[node(cloud.members(group)[0])])
    assert client.NodeGroupTemplateNodeInfo(id=group["id"]).nodeBytes
    assert (target(client, group), cloud.creates) == (2, [])
    cloud.stalled = False
    wait_for(lambda: [s["status"] for s in cloud.members(group)] == ["deleting", "creating", "creating"], "the changes")
    client.Refresh()
    assert (target(client, group), len(cloud.creates)) == (2, 2)


def test_a_user_signs_in_and_again_when_the_token_is_revoked(brightbox, cloud):
    group = cloud.group("workers")
    env = {"BRIGHTBOX_CLIENT": "app-fake1", "BRIGHTBOX_CLIENT_SECRET": CLIENTS["app-fake1"][0]}
    env |= {"BRIGHTBOX_USER_NAME": USER, "BRIGHTBOX_PASSWORD": PASSWORD, "BRIGHTBOX_ACCOUNT": ACCOUNT}
    _, client = brightbox(env)
    assert list(ready(client)) == [group["id"]]
    cloud.tokens.clear()
    client.NodeGroupIncreaseSize(id=group["id"], delta=1)
    wait_for(lambda: cloud.members(group), "the server")
    assert list(cloud.tokens.values()) == ["password"]

    davit, client = brightbox(env | {"BRIGHTBOX_PASSWORD": "mistyped"})
    davit.wait_log("invalid_grant")
    assert refusal(client.NodeGroups).startswith("PERMISSION_DENIED")


def test_only_the_client_cas_certificates_may_call(serve, specs):
    davit, client = serve("--provider=sim")
    assert list(ready(client)) == ["large", "small"]
    for identity in (None, Authority("stranger").issue("cluster-autoscaler")):
        stranger = CloudProvider(specs, RELEASES[-1], davit.port, CA.cert, identity)
        assert refusal(stranger.NodeGroupIncreaseSize, id="small", delta=1).startswith("UNAVAILABLE")
    assert target(client, {"id": "small"}) == 0
    assert davit.stop() == 0


def test_mistakes_in_the_command_are_named():
    def complaint(*arguments):
        result = run(DAVIT, "autoscaler", "--listen=127.0.0.1:0", *arguments, check=False)
        assert result.returncode != 0
        return result.stderr

    assert "--client-ca" in complaint("--provider=sim", *TLS_FLAGS[:4])
    assert "the key that belongs to it" in complaint("--provider=sim", *TLS_FLAGS, "--key", CALLER.key)
    assert "has no node groups" in complaint("--provider=podman", *TLS_FLAGS)
    assert "cluster-name" in complaint("--provider=brightbox", *TLS_FLAGS, "--set=client=cli-1")


def test_a_table_in_the_configuration_is_served_and_swapped_live(specs, cloud):
    folder, port, group = scratch("config"), free_port(), cloud.group("workers")
    component = shutil.copy(PROVIDERS / "sim.wasm", folder / "cloud.wasm")

    def configure(provider, **settings):
        table = {"name": "main", "provider": provider, "listen": f"127.0.0.1:{port}"}
        table |= {"cert": SERVING.cert, "key": SERVING.key, "client_ca": CA.cert}
        table |= {f"settings.{key}": value for key, value in settings.items()}
        lines = [f"{key} = {json.dumps(str(value))}" for key, value in table.items()]
        (folder / "davit.toml").write_text("\n".join(["[[autoscaler]]", *lines]))

    configure("cloud.wasm", groups="a:0:3")
    assert "1 listed" in run(DAVIT, "check", "--config", folder / "davit.toml").stdout
    with Davit("run", "--config", folder / "davit.toml") as davit:
        davit.wait_log("serving node groups")
        client = CloudProvider(specs, RELEASES[0], port, CA.cert, CALLER)
        ready(client)
        client.NodeGroupIncreaseSize(id="a", delta=2)
        client.NodeGroupDeleteNodes(id="a", nodes=[{"providerID": "sim://a/1"}])
        wait_states(client, {"id": "a"}, {"sim://a/2": RUNNING})

        shutil.copy(PROVIDERS / "podman.wasm", component)
        davit.wait_log("swap refused")
        assert client.Refresh() and target(client, {"id": "a"}) == 1

        secret = AS_CLIENT["BRIGHTBOX_CLIENT_SECRET"]
        configure("brightbox", cluster_name=CLUSTER, api_url=cloud.url, client="cli-fake1", client_secret=secret)
        davit.wait_log("provider swapped")
        client.Refresh()
        assert list(ready(client)) == [group["id"]]
