"""Commands, pull policies, pull errors and pull secrets."""

import base64
import json

from harness import Object, container, secret
from harness.images import BUSYBOX_ENTRYPOINT, BUSYBOX_USER, id_of
from parity.catalogue import Pace, case, paced
from parity.trial import POD, Trial

_CLOSED_PORT = "127.0.0.1:9/absent:1"


def _login(password: str = "s3cret") -> Object:
    return {"auth": base64.b64encode(f"puller:{password}".encode()).decode()}


def _pull_secret(name: str, logins: Object) -> Object:
    return secret(name, {".dockerconfigjson": json.dumps({"auths": logins})}, type="kubernetes.io/dockerconfigjson")


def _pull_private(t: Trial, *secrets: Object) -> None:
    t.create(*secrets)
    image = t.target.private_registry.push(f"team/{t.name}:1", BUSYBOX_USER)
    names = [{"name": each["metadata"]["name"]} for each in secrets]
    t.start(container("id -u", image=image, imagePullPolicy="Always"), imagePullSecrets=names, restartPolicy="Never")
    settled = {"Completed", "ErrImagePull", "ImagePullBackOff"}
    pod = t.wait_container(lambda s: any(state.get("reason") in settled for state in s["state"].values()), "settled")
    t.note("pulled", "terminated" in pod["status"]["containerStatuses"][0]["state"])


@case
def command_and_args(t: Trial) -> None:
    t.run_and_note(
        container(name="neither", image=BUSYBOX_ENTRYPOINT),
        container(name="args", image=BUSYBOX_ENTRYPOINT, args=["one", "two  words", "", "ü'\"*"]),
        container(name="command", image=BUSYBOX_ENTRYPOINT, command=["echo", "mine"]),
        container(name="both", image=BUSYBOX_ENTRYPOINT, command=["echo", "mine"], args=["too"]),
    )


@case
def directory_and_environment_of_the_image(t: Trial) -> None:
    show = "pwd; echo $FROM_IMAGE"
    override = [{"name": "FROM_IMAGE", "value": ""}]
    t.run_and_note(
        container(show, name="inherited", image=BUSYBOX_ENTRYPOINT),
        container(show, name="overridden", image=BUSYBOX_ENTRYPOINT, workingDir="/new/folder", env=override),
    )


@case
def never_pull(t: Trial) -> None:
    t.start(container(image="localhost/absent:1", imagePullPolicy="Never"))
    t.note_status(t.wait_waiting("ErrImageNeverPull"))
    t.note_events("ErrImageNeverPull", "Failed")
    t.note_kubectl("logs", "logs", POD)


@case
def named_by_id(t: Trial) -> None:
    t.run_and_note(container("id -u", image=f"sha256:{id_of(BUSYBOX_USER)}", imagePullPolicy="Never"))


@case
def named_by_a_bare_or_unknown_id(t: Trial) -> None:
    t.alias(id_of(BUSYBOX_USER), "<id>")
    t.start(
        container(image=id_of(BUSYBOX_USER), imagePullPolicy="Never"),
        container(name="unknown", image=f"sha256:{'0' * 64}", imagePullPolicy="Never"),
    )
    t.wait_waiting("InvalidImageName")
    t.note_status(t.wait_waiting("ErrImageNeverPull", "unknown"))


@case
def invalid_name(t: Trial) -> None:
    t.start(container(image="localhost/UPPER:1"))
    t.note_status(t.wait_waiting("InvalidImageName"))
    t.note_events("InspectFailed", "Failed")


@paced(Pace.WAITS)
def pull_error_then_back_off(t: Trial) -> None:
    t.start(container(image=_CLOSED_PORT))
    t.note_status(t.wait_back_off("ImagePullBackOff"))
    t.note_events("Pulling", "BackOff")
    failures = [event["message"] for event in t.events(POD) if event["reason"] == "Failed"]
    t.note("failures", sorted({text.partition('": ')[0] for text in failures}))


@case
def pull_if_not_present(t: Trial) -> None:
    image = t.target.open_registry.push(f"{t.name}:1", BUSYBOX_USER)
    t.run_and_note(container("id -u", image=image))
    t.note_events("Pulling", "Pulled")
    t.run(container("true", image=image), name="again")
    t.note("again", t.wait_event("again", "Pulled")["message"])


@case
def always_pulls_what_is_present(t: Trial) -> None:
    image = t.target.open_registry.push(f"{t.name}:1", BUSYBOX_USER)
    t.run(container("true", image=image), name="first")
    t.run_and_note(container("id -u", image=image, imagePullPolicy="Always"))
    t.note_events("Pulling", "Pulled")


@paced(Pace.WAITS)
def pull_recovers_when_the_image_appears(t: Trial) -> None:
    t.start(container("true", image=f"{t.target.open_registry.address}/{t.name}:1"), restartPolicy="Never")
    t.wait_event(POD, "Failed")
    t.target.open_registry.push(f"{t.name}:1", BUSYBOX_USER)
    t.note_status(t.wait_end())


@case
def pull_secret_keyed_by_host_and_443(t: Trial) -> None:
    _pull_private(t, _pull_secret("login", {"127.0.0.1:443": _login()}))


@case
def pull_secret_keyed_by_url(t: Trial) -> None:
    _pull_private(t, _pull_secret("login", {"https://127.0.0.1:443/v1/": {"username": "puller", "password": "s3cret"}}))


@case
def pull_secret_in_the_old_format_with_a_wildcard_and_path(t: Trial) -> None:
    logins = json.dumps({"127.0.*.1:443/team": _login()})
    _pull_private(t, secret("login", {".dockercfg": logins}, type="kubernetes.io/dockercfg"))


@case
def pull_secret_with_nulls_and_other_letter_cases(t: Trial) -> None:
    login = {"USERNAME": "puller", "Password": "s3cret", "auth": None, "email": None}
    logins = json.dumps({"Auths": {"127.0.0.1:443": login, "empty.example": {}, "null.example": None}})
    _pull_private(t, secret("login", {".dockerconfigjson": logins}, type="kubernetes.io/dockerconfigjson"))


@case
def every_matching_pull_secret_is_tried(t: Trial) -> None:
    wrong = _pull_secret("wrong", {"127.0.0.1:443/team": _login("stale")})
    _pull_private(t, wrong, _pull_secret("right", {"127.0.0.1:443": _login()}))


@case
def pull_secret_for_another_port_or_path_is_not_sent(t: Trial) -> None:
    _pull_private(t, _pull_secret("login", {"127.0.0.1:444": _login(), "127.0.0.1:443/others": _login()}))


@case
def missing_pull_secret_only_warns(t: Trial) -> None:
    t.run_and_note(container("echo ran"), imagePullSecrets=[{"name": "absent"}])
    t.note_events("FailedToRetrieveImagePullSecret")
