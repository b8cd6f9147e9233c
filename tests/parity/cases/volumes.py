"""Volumes and service-account tokens."""

import base64
import json
from typing import Any

from harness import Object, config_map, container, scratch, secret, wait_for
from parity.catalogue import Pace, case, paced
from parity.trial import AT_SHARED, POD, SHARED, Trial

_AT_V = [{"name": "v", "mountPath": "/v"}]
# Follows links, and passes over the `..data` machinery behind them.
_LIST = "cd /v; for f in $(find -L * -type f 2>/dev/null | sort); do stat -Lc '%n %a %u:%g' $f; cat $f; echo; done"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# A kubelet refreshes volumes about once a minute.
_REFRESH = 150


def _show(t: Trial, source: Object, script: str = _LIST, **spec: Any) -> None:
    t.run_and_note(container(script, volumeMounts=_AT_V), volumes=[{"name": "v", **source}], **spec)


def _note_mount_failure(t: Trial, source: Object) -> None:
    t.start(container(_LIST, volumeMounts=_AT_V), volumes=[{"name": "v", **source}], restartPolicy="Never")
    t.note_events("FailedMount")
    t.note_status(t.wait_waiting("ContainerCreating"), "waiting")


def _field(path: str, field: str) -> Object:
    return {"path": path, "fieldRef": {"fieldPath": field}}


def _token_volume(**token: object) -> Object:
    return {"projected": {"sources": [{"serviceAccountToken": {"path": "token", **token}}]}}


def _claims(token: str) -> Object:
    claims: Object = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    return claims


@case
def config_map_keys(t: Trial) -> None:
    t.create(config_map("files", {"a.txt": "añ\r\n", "empty": ""}, binaryData={"raw": "AP+A"}))
    _show(t, {"configMap": {"name": "files"}}, "cd /v; stat -Lc '%n %a %s' *; od -An -tx1 raw a.txt")


@case
def items_and_modes(t: Trial) -> None:
    t.create(config_map("files", {"a": "1", "b": "2", "unused": "3"}))
    items = [{"key": "a", "path": "deep/er/a"}, {"key": "b", "path": "run.sh", "mode": 0o755}]
    _show(t, {"configMap": {"name": "files", "items": items, "defaultMode": 0o440}})


@case
def secret_files(t: Trial) -> None:
    t.create(secret("files", {"password": "hunter2", "user": "me"}))
    _show(t, {"secret": {"secretName": "files", "defaultMode": 0o400}})


@case
def links_and_read_only(t: Trial) -> None:
    t.create(config_map("files", {"a": "1"}))
    _show(t, {"configMap": {"name": "files"}}, "readlink /v/a; ls /v; (echo x >/v/a; touch /v/new) 2>&1; cat /v/a")


@case
def large_config_map(t: Trial) -> None:
    t.create(config_map("files", {"big": "0123456789" * 90_000} | {f"k{n}": str(n) for n in range(200)}))
    _show(t, {"configMap": {"name": "files"}}, "ls /v | wc -l; md5sum /v/big")


@case
def optional_sources(t: Trial) -> None:
    t.create(config_map("files", {"a": "1"}))
    items = [{"key": "a", "path": "a"}, {"key": "absent", "path": "b"}]
    sources = [
        {"configMap": {"name": "files", "items": items, "optional": True}},
        {"secret": {"name": "absent", "optional": True}},
    ]
    _show(t, {"projected": {"sources": sources}})


@paced(Pace.WAITS)
def secret_arrives_after_the_pod(t: Trial) -> None:
    _note_mount_failure(t, {"secret": {"secretName": "late"}})
    t.create(secret("late", {"key": "here"}))
    t.note_status(t.wait_end())
    t.note("main", t.lines())


@case
def missing_item(t: Trial) -> None:
    t.create(config_map("files", {"a": "1"}))
    _note_mount_failure(t, {"configMap": {"name": "files", "items": [{"key": "absent", "path": "x"}]}})


@case
def downward_api(t: Trial) -> None:
    memory = {"containerName": "main", "resource": "requests.memory", "divisor": "1Mi"}
    items = [
        _field("labels", "metadata.labels"),
        _field("meta/name", "metadata.name") | {"mode": 0o600},
        _field("note", "metadata.annotations['note']"),
        {"path": "memory", "resourceFieldRef": memory},
    ]
    metadata = {"labels": {"z": "last", "a.b/c": "first"}, "annotations": {"note": "two\nlines"}}
    _show(t, {"downwardAPI": {"items": items}}, metadata=metadata)


@case
def annotations_are_quoted_as_go_does(t: Trial) -> None:
    metadata = {"annotations": {"mine": 'tab\t "é" \\ \x01 \u200b\n'}}
    _show(t, {"downwardAPI": {"items": [_field("a", "metadata.annotations")]}}, "grep ^mine /v/a", metadata=metadata)


@case
def projected(t: Trial) -> None:
    t.create(config_map("files", {"a": "1"}), secret("files", {"b": "2"}))
    sources = [
        {"configMap": {"name": "files"}},
        {"secret": {"name": "files", "items": [{"key": "b", "path": "in/b", "mode": 0o400}]}},
        {"downwardAPI": {"items": [_field("in/namespace", "metadata.namespace")]}},
    ]
    _show(t, {"projected": {"sources": sources, "defaultMode": 0o444}})


@case
def fs_group(t: Trial) -> None:
    t.create(secret("files", {"key": "1"}))
    script = f"{_LIST}; touch /shared/new; stat -c '%n %a %g' /shared /shared/new; stat -Lc '%a %u:%g' {_ACCOUNT}/token"
    t.run_and_note(
        container(script, volumeMounts=_AT_V + AT_SHARED),
        volumes=[SHARED, {"name": "v", "secret": {"secretName": "files", "defaultMode": 0o400}}],
        securityContext={"runAsUser": 1000, "fsGroup": 2000},
    )


@case
def empty_dir(t: Trial) -> None:
    writer = container("echo hello >/shared/file", "init", volumeMounts=AT_SHARED, securityContext={"runAsUser": 1000})
    mounts = [{"name": "shared", "mountPath": "/root", "readOnly": True}]
    main = container("stat -c '%a %u' /root; cat /root/file; touch /root/x 2>&1; true", volumeMounts=mounts)
    t.run_and_note(main, initContainers=[writer], volumes=[SHARED])


@case
def empty_dir_in_memory(t: Trial) -> None:
    writer = container("echo kept >/v/file; cp /bin/busybox /v/echo", name="init", volumeMounts=_AT_V)
    script = "stat -fc '%T %b %S' /v; cat /v/file; /v/echo executable"
    _show(t, {"emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}, script, initContainers=[writer])


@case
def sub_path(t: Trial) -> None:
    t.create(config_map("files", {"a": "1", "b": "2"}))
    mounts = [
        {"name": "v", "mountPath": "/etc/a.conf", "subPath": "a"},
        {"name": "shared", "mountPath": "/part", "subPath": "made/here"},
        {"name": "shared", "mountPath": "/named", "subPathExpr": "$(WHO)"},
        *AT_SHARED,
    ]
    script = "cat /etc/a.conf; echo; ls /etc/passwd; touch /part/x /named/y; find /shared | sort"
    main = container(script, volumeMounts=mounts, env=[{"name": "WHO", "value": "me"}])
    t.run_and_note(main, volumes=[SHARED, {"name": "v", "configMap": {"name": "files"}}])


@case
def sub_path_with_an_unset_variable(t: Trial) -> None:
    t.start(container(volumeMounts=[{"name": "shared", "mountPath": "/x", "subPathExpr": "$(NO)"}]), volumes=[SHARED])
    t.note_status(t.wait_waiting("CreateContainerConfigError"))


@case
def nested_mounts(t: Trial) -> None:
    t.create(config_map("files", {"a": "1"}))
    main = container("cat /shared/in/a", volumeMounts=[{"name": "v", "mountPath": "/shared/in"}, *AT_SHARED])
    t.run_and_note(main, volumes=[SHARED, {"name": "v", "configMap": {"name": "files"}}])


@case
def host_path(t: Trial) -> None:
    folder = t.share(scratch("host")) / "new"
    _show(t, {"hostPath": {"path": str(folder), "type": "DirectoryOrCreate"}}, "stat -c %a /v; echo out >/v/file")
    t.note("on the host", (folder / "file").read_text())


@paced(Pace.WAITS)
def live_updates(t: Trial) -> None:
    t.create(config_map("files", {"kept": "old", "dropped": "x"}), secret("files", {"secret": "old"}))
    sources = [
        {"configMap": {"name": "files"}},
        {"secret": {"name": "files"}},
        {"configMap": {"name": "late", "optional": True}},
        {"downwardAPI": {"items": [_field("labels", "metadata.labels")]}},
    ]
    mounts = [*_AT_V, {"name": "v", "mountPath": "/frozen", "subPath": "kept"}]
    t.start_ready(container(volumeMounts=mounts), volumes=[{"name": "v", "projected": {"sources": sources}}])
    t.api.patch("configmaps", "files", {"data": {"kept": "new", "dropped": None, "added": "y"}})
    t.api.patch("secrets", "files", {"stringData": {"secret": "new"}})
    t.create(config_map("late", {"late": "new"}))
    t.api.patch("pods", POD, {"metadata": {"labels": {"age": "new"}}})
    t.sh("until [ $(grep -l new /v/* | wc -l) = 4 ]; do sleep 1; done; sleep 1", timeout=_REFRESH)
    t.note("files", t.sh(f"ls /v; {_LIST}").splitlines())
    t.note("sub-path", t.sh("cat /frozen"))
    t.note_status(t.pod())


@paced(Pace.WAITS)
def config_map_update_alone(t: Trial) -> None:
    t.create(config_map("files", {"key": "old"}))
    t.start_ready(container(volumeMounts=_AT_V), volumes=[{"name": "v", "configMap": {"name": "files"}}])
    t.api.patch("configmaps", "files", {"data": {"key": "new"}})
    t.note("file", t.sh("until grep new /v/key; do sleep 1; done", timeout=_REFRESH))


@case
def service_account(t: Trial) -> None:
    t.start_ready()
    t.note("files", t.sh(f"cd {_ACCOUNT}; stat -Lc '%n %a' *; cat namespace").splitlines())
    t.note("authority", t.sh(f"cat {_ACCOUNT}/ca.crt") == t.cluster.ca.cert.read_text())
    review = {"spec": {"token": t.sh(f"cat {_ACCOUNT}/token")}}
    user = json.loads(t.api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review))["status"]["user"]
    t.note("user", [user["username"], user["extra"]["authentication.kubernetes.io/pod-name"]])


@case
def no_automatic_token(t: Trial) -> None:
    t.run_and_note(container(f"ls {_ACCOUNT} 2>&1"), automountServiceAccountToken=False)


@case
def token_with_an_audience(t: Trial) -> None:
    volume = {"name": "v", **_token_volume(audience="vault", expirationSeconds=1200)}
    main = container("stat -Lc '%a %u' /v/token; cat /v/token", volumeMounts=_AT_V)
    t.run(main, volumes=[volume], securityContext={"runAsUser": 1000})
    mode, token = t.lines()
    claims = _claims(token)
    t.note("token", {"mode": mode, "audience": claims["aud"], "life": claims["exp"] - claims["iat"]})


@paced(Pace.SLOW)
def token_is_renewed_in_place(t: Trial) -> None:
    t.start_ready(container(volumeMounts=_AT_V), volumes=[{"name": "v", **_token_volume(expirationSeconds=600)}])
    first = t.sh("cat /v/token")

    def renewed() -> str | None:
        return token if (token := t.sh("cat /v/token")) != first else None

    age = _claims(wait_for(renewed, "a new token", timeout=620, pause=5))["iat"] - _claims(first)["iat"]
    t.note("renewed at about 80% of its life", 460 <= age < 590)
    t.note_status(t.pod())
