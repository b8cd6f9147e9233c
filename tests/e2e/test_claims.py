"""Claims on real Podman, beyond what the parity suite asks of a kubelet. Each node signs in with a node's identity."""

import os
from pathlib import Path

import pytest

from harness import (
    NODE_IP,
    Cluster,
    DavitNode,
    Namespace,
    Podman,
    container,
    container_status,
    pod,
    run,
    scratch,
    uid,
    unique,
    wait_for,
)
from harness.claims import AT_DATA, bind, bound_claim, claim_spec, claimed, make_claim, on_node, volume_of

# Stands in for the kernel's NFS client, and mounts the folder that the export names.
MOUNT = """#!/bin/sh
[ "$4" = nfs ] || exec /usr/bin/mount "$@"
echo "$2 $5" >>"$0.log"
exec /usr/bin/mount --bind "${5#*:}" "$6"
"""


def start_node(davit, cluster, podman, *args):
    name = unique("node")
    return davit("podman", {"socket": podman.socket}, name=name, args=args, kubeconfig=cluster.node_kubeconfig(name))


@pytest.fixture(scope="module")
def node(module_davit, cluster, podman):
    return start_node(module_davit, cluster, podman)


def local(node, folder, **fields):
    return {"local": {"path": str(folder)}, **on_node(node.node), **fields}


def user(name, node, script=None, claim="c", mounts=AT_DATA, **spec):
    """A pod that runs a script once, or with none sleeps."""
    main = container(script, volumeMounts=mounts)
    return pod(name, node.node, main, volumes=[claimed(claim)], **{"restartPolicy": "Never", **spec})


def output(ns, manifest):
    name = ns.create(manifest)["metadata"]["name"]
    ns.wait_phase(name, "Succeeded")
    return ns.logs(name)


def remove(ns, podman, name):
    pod_uid = uid(ns.pod(name))
    ns.api.delete("pods", name)
    ns.wait_gone(name)
    wait_for(lambda: not podman.remains_of(pod_uid), "the pod's objects to go")


def sub_path(path):
    return [{"name": "data", "mountPath": "/data", "subPath": path}]


def test_data_outlives_its_pods_and_keeps_its_owner_and_time(ns, davit, cluster, each_podman):
    node, folder = start_node(davit, cluster, each_podman), scratch("data")
    (folder / "old").write_text("old\n")
    (folder / "old").chmod(0o600)
    os.chown(folder / "old", 12, 34)
    os.utime(folder / "old", (1000, 1000))
    bound_claim(ns, "c", local(node, folder, mountOptions=["noexec"]))
    context = {"runAsUser": 7, "fsGroup": 9}
    ns.create(user("writer", node, "cp /data/old /data/new; exec sleep 9999", securityContext=context))
    wait_for(lambda: (folder / "new").exists() and (folder / "new").read_text(), "the pod to write")
    remove(ns, each_podman, "writer")

    assert (
        output(ns, user("reader", node, "cat /data/new; grep ' /data ' /proc/mounts | grep -o noexec"))
        == "old\nnoexec\n"
    )
    remove(ns, each_podman, "reader")
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"old": "old\n", "new": "old\n"}
    old = (folder / "old").stat()
    assert (old.st_uid, old.st_gid, old.st_mode & 0o7777, old.st_mtime, old.st_nlink) == (12, 9, 0o660, 1000, 1)


def test_a_volume_too_large_for_fs_group_is_mounted_with_a_warning(ns, node):
    folder = scratch("data")
    for name in ("a", "b"):
        (folder / name).touch()
        os.truncate(folder / name, 300 << 20)
    bound_claim(ns, "c", local(node, folder))
    output(ns, user("p", node, "touch /data/new", securityContext={"runAsUser": 7, "fsGroup": 9}))
    ns.wait_event("p", "VolumePermissionChangeIncomplete")
    assert [(folder / name).stat().st_gid for name in ("a", "b", "new")] == [9, 0, 9]


def test_a_claim_opens_no_way_to_the_rest_of_the_machine(ns, node):
    folder, outside = scratch("data"), scratch("outside")
    bound_claim(ns, "c", {"hostPath": {"path": str(folder)}})
    output(ns, user("plant", node, f"ln -s {outside} /data/out; ln -s .. /data/up"))
    for link in ("out", "up"):
        ns.create(user(link, node, "touch /data/file", mounts=sub_path(f"{link}/new")))
        ns.wait_event(link, "Failed", "out of the volume")
    assert not list(outside.iterdir()) and not (folder.parent / "new").exists()

    own = {"name": "own", "hostPath": {"path": str(folder)}}
    inline = {"name": "own", "csi": {"driver": "volumes.davit.dev"}}
    for name, volume, word in [("own", own, "host-path"), ("inline", inline, "use a claim")]:
        ns.create(pod(name, node.node, container(volumeMounts=AT_DATA), volumes=[claimed("c"), volume]))
        status = ns.wait_phase(name, "Failed")["status"]
        assert status["reason"] == "NotAllowedOnNode" and word in status["message"]


def test_a_claim_that_names_anothers_volume_never_mounts_it():
    # A controller would mark the claim as lost, and the node must not count on that.
    with Cluster(controllers=False, audit=False) as cluster, DavitNode(cluster) as node:
        owner, other = Namespace(cluster), Namespace(cluster)
        bound_claim(owner, "c", {"hostPath": {"path": "/data"}})
        spec = claim_spec(volumeName=volume_of(owner, "c"))
        other.create({"kind": "PersistentVolumeClaim", "metadata": {"name": "c"}, "spec": spec})
        other.api.patch("persistentvolumeclaims", "c/status", {"status": {"phase": "Bound"}})
        other.create(user("same", node), user("path", node, claim=f"../../{owner.name}/persistentvolumeclaims/c"))
        owner.create(user("own", node))
        other.wait_event("same", "FailedMount", "does not point to claim.UID")
        other.wait_event("path", "FailedMount", "not a valid name")
        owner.wait_ready("own")
        assert {found["status"]["phase"] for found in other.pods()} == {"Pending"}


def test_what_podman_lacks_is_refused_by_name(ns, node):
    sources = {
        "iscsi": ({"iscsi": {"targetPortal": NODE_IP, "iqn": "iqn.2001-04.test:disk", "lun": 0}}, "spec.iscsi of"),
        "csi": ({"csi": {"driver": "disk.test", "volumeHandle": "h"}}, "spec.csi of"),
        "option": (local(node, "/data", mountOptions=["sync"]), "mount option sync"),
    }
    for name, (source, _) in sources.items():
        bound_claim(ns, name, source)
        ns.create(user(name, node, claim=name))
    device = container(volumeDevices=[{"name": "data", "devicePath": "/dev/data"}])
    ns.create(pod("block", node.node, device, volumes=[claimed("c")]))
    for name, (_, words) in (sources | {"block": (None, "volumeDevices")}).items():
        assert words in ns.wait_phase(name, "Failed")["status"]["message"]


def test_a_local_volume_whose_folder_is_missing_is_awaited_and_not_made(ns, node):
    folder = scratch("data") / "disk"
    bound_claim(ns, "c", local(node, folder))
    ns.create(user("p", node, "echo here >/data/file"))
    ns.wait_event("p", "FailedMount", "does not exist")
    folder.mkdir()
    ns.wait_phase("p", "Succeeded")
    assert (folder / "file").read_text() == "here\n"


def test_the_controllers_bind_an_ephemeral_volume_and_schedule_its_pod(ns, node, cluster):
    folder, name = scratch("data"), unique("class")
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": name}
    cluster.api.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec | local(node, folder)})
    volume = {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(storageClassName=name)}}}
    manifest = pod(
        "p", "", container("echo hi >/data/file", volumeMounts=AT_DATA), volumes=[volume], restartPolicy="Never"
    )
    output(ns, manifest)
    assert (folder / "file").read_text() == "hi\n"


def test_a_restarted_davit_keeps_the_sole_user_and_restarts_it_without_the_api_server(podman):
    folder = scratch("data")
    script = "echo $HOSTNAME >>/data/runs; until rm /data/stop 2>/dev/null; do sleep 0.1; done"
    with Cluster(controllers=False) as cluster, DavitNode(cluster, "podman", {"socket": podman.socket}) as node:
        ns = Namespace(cluster)
        claim = make_claim(ns, "c", modes=["ReadWriteOncePod"])
        # The older pod, which a new owner looks at first, is the one that must wait.
        ns.create(
            pod(
                "waits",
                node.node,
                container(script, volumeMounts=[*AT_DATA, {"name": "late", "mountPath": "/late"}]),
                volumes=[claimed("c"), claimed("late", "late")],
            )
        )
        bind(ns, claim, local(node, folder))
        ns.create(user("runs", node, script, restartPolicy="Always"))
        ns.wait_ready("runs")
        node.kill()
        bound_claim(ns, "late", local(node, scratch("data")))

        def reads():
            requests = (each.get("objectRef", {}) for each in cluster.requests(node.node))
            return [it.get("name") for it in requests].count(volume_of(ns, "c"))

        before = reads()
        node.start()
        ns.wait_event("waits", "FailedMount", "ReadWriteOncePod")
        wait_for(lambda: reads() == before + 2, "both pods' volume to be read")
        ns.create(pod("warm", node.node, container("true"), restartPolicy="Never"))
        ns.wait_phase("warm", "Succeeded")

        cluster.api_server.kill()
        (folder / "stop").touch()
        wait_for(lambda: (folder / "runs").read_text() == "runs\nruns\n", "the container to restart")
        cluster.restart_api_server()
        ns.api.delete("pods")
        wait_for(lambda: not ns.pods(), "the pods to go")


def test_an_nfs_mount_that_fails_holds_the_pod_and_an_old_podman_refuses_it(ns, davit, cluster, each_podman):
    node = start_node(davit, cluster, each_podman)
    # Nothing serves NFS at the box's own address.
    bound_claim(ns, "c", {"nfs": {"server": NODE_IP, "path": "/export"}, "mountOptions": ["nfsvers=4.1", "hard"]})
    ns.create(user("p", node))
    if each_podman.version == "4.3":
        assert "NFS needs Podman 5.6" in ns.wait_phase("p", "Failed")["status"]["message"]
    else:
        message = ns.wait_event("p", "FailedMount")["message"]
        assert (
            message.startswith('MountVolume.SetUp failed for volume "data" : ') and "mount" in message.split(": ", 2)[2]
        )
        assert container_status(ns.pod("p"))["state"]["waiting"]["reason"] == "ContainerCreating"
    remove(ns, each_podman, "p")


def test_an_export_is_never_changed_or_emptied_by_podman(ns, davit, cluster):
    tools, export = scratch("tools"), scratch("export")
    (tools / "mount").write_text(MOUNT)
    (tools / "mount").chmod(0o755)
    os.chown(export, 12, 34)
    with Podman() as podman:
        podman.kill()
        podman.env["PATH"] = f"{tools}:{podman.env['PATH']}"
        podman.start()
        node = start_node(davit, cluster, podman, "--cluster-id=nfs", "--sweep-interval=1s")
        bound_claim(ns, "c", {"nfs": {"server": NODE_IP, "path": str(export)}, "mountOptions": ["hard"]})
        output(
            ns, user("writer", node, "echo kept >/data/file", mounts=sub_path("inner"), securityContext={"fsGroup": 9})
        )
        remove(ns, podman, "writer")
        assert (tools / "mount.log").read_text() == f"retry=0,hard {NODE_IP}:{export}\n"
        assert (export.stat().st_uid, export.stat().st_gid) == (12, 34)
        assert (export / "inner/file").read_text() == "kept\n"

        ns.create(user("service", node, "echo run >>/data/runs; exec sleep 9999", restartPolicy="Always"))
        ns.wait_ready("service")
        wait_for(lambda: (export / "runs").exists() and (export / "runs").read_text(), "the first run")
        podman.reboot()
        wait_for(lambda: (export / "runs").read_text() == "run\nrun\n", "a run after the reboot")
        remove(ns, podman, "service")

        # What a Podman that was killed during the mount would leave.
        claim = make_claim(ns, "late")
        created = ns.create(user("reader", node, claim="late"))
        name = f"davit_{uid(created)}_0_nfs_data"
        marks = {"cluster": "nfs", "node": node.node, "uid": uid(created), "attempt": 0}
        options = [f"--label=davit.dev/{key}={value}" for key, value in marks.items()]
        podman.cli("volume", "create", *options, "--uid=0", "--opt=type=nfs", f"--opt=device={NODE_IP}:{export}", name)
        mountpoint = podman.get(f"volumes/{name}/json")["Mountpoint"]
        run("mount", "--bind", export, mountpoint)
        bind(ns, claim, {"nfs": {"server": NODE_IP, "path": str(export)}})
        ns.wait_event("reader", "FailedMount", f"umount {mountpoint}")
        ns.api.delete("pods", "reader")
        ns.wait_gone("reader")
        node.wait_log(f"kept until you unmount {mountpoint}")
        assert (export / "inner/file").read_text() == "kept\n"
        run("umount", mountpoint)
        wait_for(lambda: not podman.remains_of(uid(created)), "the sweep to remove the volume")


def test_a_sub_path_that_podman_left_mounted_is_not_deleted_with_its_container(ns, node, podman):
    folder = scratch("data")
    (folder / "file").write_text("kept")
    bound_claim(ns, "c", local(node, folder))
    created = ns.create(user("p", node, mounts=sub_path("inner")))
    ns.wait_ready("p")
    name = f"davit_{uid(created)}_0"
    labels = podman.get(f"containers/{name}_main_0/json")["Config"]["Labels"]
    # What a Podman that was killed during a start would leave.
    options = [f"--label={key}={value}" for key, value in labels.items()]
    podman.cli("create", f"--pod={name}", f"--name={name}_other_0", *options, labels["davit.dev/image"])
    stray = Path(podman.get(f"containers/{name}_other_0/json")["ConmonPidFile"]).with_name("subpath1")
    stray.mkdir()
    run("mount", "--bind", folder, stray)

    ns.api.delete("pods", "p")
    ns.wait_event("p", "FailedKillPod", f"umount {stray.parent}/subpath*")
    run("umount", stray)
    remove(ns, podman, "p")
    assert (folder / "file").read_text() == "kept"


def test_a_sub_path_makes_no_folder_in_a_read_only_host_path(ns, node):
    folder = scratch("data")
    bound_claim(ns, "c", {"hostPath": {"path": str(folder)}})
    reader = container(volumeMounts=sub_path("made/here"))
    ns.create(pod("p", node.node, reader, volumes=[claimed("c", readOnly=True)]))
    ns.wait_event("p", "Failed", "read-only file system")
    assert list(folder.iterdir()) == []
