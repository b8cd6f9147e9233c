"""Providers making volumes for claims: what is made, what is refused, and that no data is lost."""

import json
import signal
from pathlib import Path

import pytest

from harness import Namespace, container, pod, uid, unique, wait_for
from harness.configured import Configured, node_table, replace, served_digest, variant
from harness.manifests import pod_spec
from harness.podman import VERSIONS
from harness.provisioning import new_claim, storage_class, visitor, volume_name
from harness.proxy import FaultyProxy

CLAIMS, VOLUMES = "persistentvolumeclaims", "persistentvolumes"


@pytest.fixture(scope="module")
def deleting(cluster):
    name = storage_class(cluster)
    yield name
    # So that later tests' nodes run as they do in a cluster with no such class.
    for found in cluster.api.items("storageclasses"):
        if found["provisioner"] == "davit.dev/volumes":
            cluster.api.delete("storageclasses", found["metadata"]["name"])


def on_disk(podman, volume):
    """The folder of a volume's data, or None."""
    found = podman.get(f"volumes/davit-{volume}/json")
    return Path(found["Mountpoint"]) if "Mountpoint" in found else None


def bind(ns, class_name, node, name="data"):
    volume = volume_name(ns.create(new_claim(name, class_name, node)))
    wait_for(lambda: ns.api.get(CLAIMS, name)["status"]["phase"] == "Bound", f"claim {name} to be bound")
    return volume


def visit(ns, node, script, claim="data", **options):
    """Runs a pod with the claim, deletes it, and returns its output."""
    name = unique("visitor")
    ns.create(visitor(name, node, claim, script, **options))
    ns.wait_phase(name, "Succeeded")
    output = ns.logs(name)
    ns.api.delete("pods", name)
    ns.wait_gone(name)
    return output


def wait_released(cluster, volume):
    wait_for(lambda: cluster.api.get(VOLUMES, volume)["status"]["phase"] == "Released", "the volume's release")


def wait_deleted(cluster, podman, volume):
    wait_for(lambda: not cluster.api.get(VOLUMES, volume), "the PersistentVolume to go")
    assert on_disk(podman, volume) is None


def test_a_stateful_set_keeps_its_data_until_its_claim_is_deleted(cluster, ns, davit, each_podman, deleting):
    node = davit("podman", {"socket": each_podman.socket}, args=["--sweep-interval=1s"]).node
    main = container("id -u >>/data/log; exec sleep 9999", volumeMounts=[{"name": "data", "mountPath": "/data"}])
    spec = pod_spec(
        main, nodeSelector={"kubernetes.io/hostname": node}, securityContext={"runAsUser": 1000, "fsGroup": 2000}
    )
    labels = {"app": "db"}
    stateful_set = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
        "volumeClaimTemplates": [new_claim("data", deleting)],
    }
    ns.create({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": stateful_set})
    first = ns.wait_ready("db-0")
    volume = volume_name(ns.api.get(CLAIMS, "data-db-0"))
    assert cluster.api.get(VOLUMES, volume)["spec"]["capacity"] == {"storage": "1Gi"}
    ns.wait_event("data-db-0", "ProvisioningSucceeded", volume)
    log = on_disk(each_podman, volume) / "log"
    wait_for(lambda: log.exists() and log.read_text() == "1000\n", "the first line")
    assert log.stat().st_gid == 2000
    assert cluster.kubectl("get", "volumeattachments", "--output=name").stdout == ""

    ns.api.delete("pods", "db-0", grace=0)
    wait_for(lambda: log.read_text() == "1000\n1000\n", "the next pod to add its line")
    wait_for(lambda: not each_podman.remains_of(uid(first)), "the first pod's objects to go")
    ns.api.delete("statefulsets", "db")
    ns.wait_gone("db-0")
    script = "cat /data/log; touch /data/new 2>&1 | grep -c Read-only"
    assert visit(ns, node, script, "data-db-0", mount={"readOnly": True}) == "1000\n1000\n1\n"

    ns.api.delete(CLAIMS, "data-db-0")
    wait_deleted(cluster, each_podman, volume)


def test_an_ephemeral_volume_comes_and_goes_with_its_pod(cluster, ns, davit, podman, deleting):
    node = davit("podman", {"socket": podman.socket}).node
    volumes = [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": new_claim("", deleting)["spec"]}}}]
    scheduled = {"nodeSelector": {"kubernetes.io/hostname": node}}
    ns.create(visitor("p", "", "", "echo scratch >/data/file", volumes=volumes, **scheduled))
    ns.wait_phase("p", "Succeeded")
    volume = volume_name(ns.api.get(CLAIMS, "p-data"))
    assert (on_disk(podman, volume) / "file").read_text() == "scratch\n"
    ns.api.delete("pods", "p")
    wait_deleted(cluster, podman, volume)


def test_a_retained_volume_survives_its_claim_and_its_persistent_volume(cluster, ns, davit, podman, deleting):
    process = davit("podman", {"socket": podman.socket}, args=["--sweep-interval=1s"])
    node = process.node
    volume = bind(ns, storage_class(cluster, reclaimPolicy="Retain"), node)
    visit(ns, node, "echo precious >/data/file", mount={"subPath": "a/b"})
    ns.api.delete(CLAIMS, "data")
    wait_released(cluster, volume)
    stored = cluster.api.get(VOLUMES, volume)
    cluster.api.delete(VOLUMES, volume)
    wait_for(lambda: not cluster.api.get(VOLUMES, volume), "the PersistentVolume to go")
    process.wait_log(f"the backend keeps volumes that have no PersistentVolume: {volume}")
    wait_for(lambda: any(event["reason"] == "OrphanedVolumes" for event in cluster.node_events(node)), "the event")

    heir = ns.create(new_claim("heir", stored["spec"]["storageClassName"]))
    stored["spec"]["claimRef"] = {"namespace": ns.name, "name": "heir", "uid": uid(heir)}
    metadata = {"name": volume, "labels": stored["metadata"]["labels"]}
    cluster.api.create({"kind": "PersistentVolume", "metadata": metadata, "spec": stored["spec"]})
    assert visit(ns, node, "cat /data/a/b/file", "heir") == "precious\n"


def test_a_vanished_or_foreign_volume_is_never_mounted_or_deleted(cluster, ns, podman, deleting):
    stranger = Namespace(cluster)
    settings = {"socket": podman.socket}
    ours, theirs = (node_table("podman", settings=settings, namespaces=[it.name]) for it in (ns, stranger))
    with Configured(cluster, ours, theirs) as process:
        process.wait_ready()
        volume, vanished = bind(ns, deleting, ours["name"]), bind(ns, deleting, ours["name"], "vanished")
        (on_disk(podman, volume) / "file").write_text("ours")
        podman.cli("volume", "rm", f"davit-{vanished}")
        ns.create(visitor("late", ours["name"], "vanished", "true"))

        # Even an administrator's PersistentVolume cannot give it to the other node.
        forged = cluster.api.get(VOLUMES, volume)
        claim = stranger.create(new_claim("stolen", ""))
        text = json.dumps({**forged["spec"], "claimRef": {"namespace": stranger.name, "name": "stolen"}})
        metadata = {key: forged["metadata"][key] for key in ("labels", "annotations")} | {"name": volume_name(claim)}
        spec = json.loads(text.replace(ours["name"], theirs["name"]))
        cluster.api.create({"kind": "PersistentVolume", "metadata": metadata, "spec": spec})
        stranger.create(visitor("thief", theirs["name"], "stolen", "cat /data/file"))
        stranger.wait_event("thief", "FailedMount", "does not bear the marks of this cluster and node")
        stranger.api.delete("pods", "thief")
        stranger.api.delete(CLAIMS, "stolen")
        Namespace(cluster, "default").wait_event(metadata["name"], "VolumeFailedDelete", "does not bear the marks")
        assert (on_disk(podman, volume) / "file").read_text() == "ours"

        stranger.create(new_claim("trespass", deleting, ours["name"]))
        stranger.wait_event("trespass", "ProvisioningFailed", f"does not serve namespace {stranger.name}")
        ns.wait_event("late", "FailedMount", f"Podman no longer has volume davit-{vanished}")
        assert on_disk(podman, vanished) is None


def test_what_cannot_be_made_is_said_on_the_claim(cluster, ns, davit, podman, deleting):
    node = davit("podman", {"socket": podman.socket}).node
    cases = {
        "Immediate": new_claim("a", storage_class(cluster, volumeBindingMode="Immediate")),
        "mountOptions": new_claim("b", storage_class(cluster, mountOptions=["noexec"]), node),
        "remove `type`": new_claim("c", storage_class(cluster, parameters={"type": "ssd"}), node),
        "volumeMode Block": new_claim("d", deleting, node, volumeMode="Block"),
        "dataSource": new_claim("e", deleting, node, dataSource={"kind": "PersistentVolumeClaim", "name": "a"}),
        "cannot be ReadWriteMany": new_claim("f", deleting, node, accessModes=["ReadWriteMany"]),
        "remove the selector": new_claim("g", deleting, node, selector={"matchLabels": {"a": "b"}}),
    }
    volumes = [volume_name(ns.create(claim)) for claim in cases.values()]
    for text, claim in cases.items():
        event = ns.wait_event(claim["metadata"]["name"], "ProvisioningFailed", text)
        assert event["involvedObject"]["kind"] == "PersistentVolumeClaim"
    assert not any(on_disk(podman, volume) or cluster.api.get(VOLUMES, volume) for volume in volumes)
    ns.api.delete(CLAIMS)


def test_a_component_without_the_export_spares_the_data(cluster, ns, davit, podman, deleting, tmp_path):
    current = variant("podman", "current")
    # The host finds an export by its name, so this component has none for volumes.
    older = current.replace(b"davit:provider/volumes@", b"davit:provider/volumez@")
    file = tmp_path / "podman.wasm"
    file.write_bytes(current)
    process = davit(file, {"socket": podman.socket}, args=["--grant=requested", "--sweep-interval=1s"])
    node = process.node
    volume = bind(ns, deleting, node)
    visit(ns, node, "echo kept >/data/file")

    before = served_digest(cluster, node)
    replace(file, older)
    wait_for(lambda: served_digest(cluster, node) != before, "the swap")
    waiting = volume_name(ns.create(new_claim("waiting", deleting, node)))
    ns.wait_event("waiting", "ProvisioningFailed", f"provider podman of node {node} makes no volumes")
    ns.api.delete(CLAIMS, "data")
    Namespace(cluster, "default").wait_event(volume, "VolumeFailedDelete", "cannot delete volumes")
    assert (on_disk(podman, volume) / "file").read_text() == "kept\n"

    replace(file, current)
    wait_deleted(cluster, podman, volume)
    wait_for(lambda: cluster.api.get(VOLUMES, waiting), "the waiting claim's volume")


def test_a_swap_to_a_backend_that_lacks_a_volume_is_refused(cluster, ns, podman_of, deleting):
    first, second = (podman_of(version) for version in VERSIONS)
    table = node_table("podman", settings={"socket": first.socket})
    with Configured(cluster, table) as process:
        process.wait_ready()
        volume = bind(ns, deleting, table["name"])
        process.write({**table, "settings": {"socket": second.socket}})
        process.wait_log(f"cannot find volume {volume}, whose data would be left behind")
        ns.api.delete(CLAIMS, "data")
        wait_deleted(cluster, first, volume)


def test_a_crash_just_after_the_backends_change_loses_and_hides_nothing(cluster, ns, davit, podman, deleting):
    fatal = []

    def kill_davit(request):
        if fatal and fatal[0] in request:
            fatal.clear()
            process.send_signal(signal.SIGKILL)
        return False

    def crash_while_making(name):
        fatal.append(b'"davit.dev/claim"')
        volume = volume_name(ns.create(new_claim(name, deleting, process.node)))
        (wait_for(lambda: on_disk(podman, volume), "the volume") / "file").write_text(name)
        assert not cluster.api.get(VOLUMES, volume)
        return volume

    with FaultyProxy(podman.socket, kill_davit) as proxy:
        process = davit("podman", {"socket": proxy.path})
        orphan = crash_while_making("abandoned")
        ns.api.delete(CLAIMS, "abandoned")
        wait_for(lambda: not ns.api.get(CLAIMS, "abandoned"), "the claim to go")
        process.restart()
        process.wait_log(f"no PersistentVolume: {orphan};")

        volume = crash_while_making("data")
        process.restart()
        assert visit(ns, process.node, "cat /data/file") == "data"

        fatal.append(f"DELETE /v4.0.0/libpod/volumes/davit-{volume}".encode())
        ns.api.delete(CLAIMS, "data")
        wait_for(lambda: process.died, "the crash")
        assert cluster.api.get(VOLUMES, volume)["status"]["phase"] == "Released"
        process.restart()
        wait_deleted(cluster, podman, volume)
        assert on_disk(podman, orphan)
        assert not [line for line in process.log().splitlines() if "no PersistentVolume" in line and volume in line]


def test_only_the_replica_that_holds_the_lease_acts(cluster, ns, podman, deleting):
    table = node_table("podman", settings={"socket": podman.socket})
    users = [unique("owner"), unique("standby")]
    tables = [{**table, "kubeconfig": cluster.user_kubeconfig(user)} for user in users]

    def writes(user):
        asked = [it for it in cluster.requests(user) if it.get("objectRef", {}).get("resource") == VOLUMES]
        return [it["verb"] for it in asked if it["verb"] not in ("get", "list", "watch")]

    with (
        Configured(cluster, tables[0], ip="127.0.0.2").wait_ready() as owner,
        Configured(cluster, tables[1], ip="127.0.0.3") as standby,
    ):
        standby.wait_log("standing by")
        volume = bind(ns, deleting, table["name"])
        assert owner.stop() == 0
        ns.api.delete(CLAIMS, "data")
        wait_deleted(cluster, podman, volume)
        wait_for(lambda: [writes(user) for user in users] == [["create"], ["patch", "delete"]], "each one's writes")


def test_nodes_share_three_watches(cluster, ns, deleting):
    tables = [node_table() for _ in range(5)]
    user = unique("fleet")
    for table in tables:
        table["kubeconfig"] = tables[0].get("kubeconfig") or cluster.user_kubeconfig(user)
    with Configured(cluster, *tables) as process:
        process.wait_ready()
        for table in tables:
            bind(ns, deleting, table["name"], table["name"])
        asked = [(it["verb"], it.get("objectRef", {}).get("resource")) for it in cluster.requests(user)]
        assert [asked.count(("watch", resource)) for resource in ("storageclasses", CLAIMS, VOLUMES)] == [1, 1, 1]
        assert asked.count(("create", VOLUMES)) == len(tables)
        ns.api.delete(CLAIMS)


def test_a_nodes_own_identity_runs_pods_and_is_refused_nothing(cluster, ns, davit, deleting):
    name = unique("node")
    process = davit(name=name, kubeconfig=cluster.node_kubeconfig(name))
    ns.create(pod("p", name))
    ns.wait_ready("p")
    asked = {it.get("objectRef", {}).get("resource") for it in cluster.requests(f"system:node:{name}")}
    assert "selfsubjectaccessreviews" in asked
    assert not asked & {"storageclasses", CLAIMS, VOLUMES}
    assert "volume" not in process.log()
