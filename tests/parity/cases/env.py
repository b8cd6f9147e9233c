"""Environment variables."""

from harness import Object, config_map, container, secret
from parity.catalogue import Pace, case, paced
from parity.trial import HOLD, POD, SHARED, Trial, on_attempts

_SHOW = "env | grep ^X_ | sort"


def _literals(**values: str) -> list[Object]:
    return [{"name": name, "value": value} for name, value in values.items()]


def _from(variable: str, source: str, **selector: object) -> Object:
    return {"name": variable, "valueFrom": {source: selector}}


def _note_config_error(t: Trial, main: Object) -> None:
    t.start(main, restartPolicy="Never")
    t.note_status(t.wait_waiting("CreateContainerConfigError"), "waiting")
    t.note_events("Failed")


@case
def literals(t: Trial) -> None:
    values = _literals(X_EMPTY="", X_TEXT="héllo 世界 \"q\" 'a' \\ = *", X_LINES="a\nX_b", X_TWICE="first")
    odd = [{"name": "X_dotted.name-1", "value": "odd"}, {"name": "X_TWICE", "value": "second"}]
    t.run(container(command=["env"], env=values + odd))
    t.note("main", sorted(line for line in t.lines() if line.startswith("X_")))


@case
def nothing_else_is_set(t: Trial) -> None:
    t.run(container(command=["env"]))
    t.note("variables", dict(line.split("=", 1) for line in t.lines() if not line.startswith("KUBERNETES_")))
    t.note("API server", sorted(line.split("=")[0] for line in t.lines() if line.startswith("KUBERNETES_")))


@case
def expansion(t: Trial) -> None:
    values = _literals(
        X_A="a",
        X_B="$(X_A)-$(X_A)",
        X_LATER="$(X_Z)",
        X_ESCAPED="$$(X_A) $$$(X_A) $$ $",
        X_ODD="$(X_A $() $X_A ${X_A}",
        X_ONCE="$(X_ESCAPED)",
        X_SERVICE="$(KUBERNETES_SERVICE_PORT)",
        X_Z="z",
    )
    arguments = container(name="arguments", command=["echo", "$(X_Z)"], args=["$(X_B)", "$$(X_A)", "$(NO)"], env=values)
    t.run_and_note(container(_SHOW, env=values), arguments)


@case
def pod_fields(t: Trial) -> None:
    paths = "metadata.name metadata.namespace metadata.uid spec.nodeName spec.serviceAccountName status.hostIP"
    paths += " status.hostIPs metadata.labels['app'] metadata.labels['absent'] metadata.annotations['a.b/c']"
    values = [_from(f"X_{number}", "fieldRef", fieldPath=path) for number, path in enumerate(paths.split())]
    t.run_and_note(
        container(_SHOW, env=values), metadata={"labels": {"app": "web"}, "annotations": {"a.b/c": "$(X_0)"}}
    )


@case
def pod_ip(t: Trial) -> None:
    values = [
        _from("X_IP", "fieldRef", fieldPath="status.podIP"),
        _from("X_IPS", "fieldRef", fieldPath="status.podIPs"),
    ]
    values += _literals(X_URL="http://$(X_IP):80")
    script = f"{_SHOW}; echo $(X_IP); ip -o -4 address | grep -c $X_IP/; echo up; {HOLD}"
    t.start_ready(container(script, env=values), initContainers=[container(_SHOW, name="init", env=values)])
    t.wait_output("up", container="main")
    t.note("seen", {name: t.lines(container=name) for name in ("init", "main")})


@case
def resource_fields(t: Trial) -> None:
    resources = {"requests": {"cpu": "15m", "memory": "33M"}, "limits": {"cpu": "1250m", "memory": "64Mi"}}
    asked = [("limits.cpu", "1"), ("limits.cpu", "1m"), ("requests.cpu", "1"), ("limits.memory", "1")]
    asked += [("requests.memory", "1Mi"), ("limits.memory", "1M"), ("requests.ephemeral-storage", "1")]
    values = [_from(f"X_{n}", "resourceFieldRef", resource=name, divisor=by) for n, (name, by) in enumerate(asked)]
    other = [_from("X_OTHER", "resourceFieldRef", resource="limits.memory", containerName="main")]
    t.run_and_note(container(_SHOW, env=values, resources=resources), container(_SHOW, name="other", env=other))


@case
def unset_limit_is_the_nodes_allocatable(t: Trial) -> None:
    t.run(container("echo $X_CPU", env=[_from("X_CPU", "resourceFieldRef", resource="limits.cpu")]))
    t.note("equal", t.lines() == [t.cluster.node(t.node)["status"]["allocatable"]["cpu"]])


@case
def keys_of_config_maps_and_secrets(t: Trial) -> None:
    t.create(config_map("settings", {"key": "$(X_SECRET)"}), secret("login", {"key": "pä$$"}))
    values = [
        _from("X_SECRET", "secretKeyRef", name="login", key="key"),
        _from("X_SETTING", "configMapKeyRef", name="settings", key="key"),
        _from("X_NO_KEY", "configMapKeyRef", name="settings", key="absent", optional=True),
        _from("X_NO_SECRET", "secretKeyRef", name="absent", key="key", optional=True),
        *_literals(X_BUILT="<$(X_SECRET)>"),
    ]
    t.run_and_note(container(_SHOW, env=values))


@case
def env_from(t: Trial) -> None:
    t.create(
        config_map("settings", {"X_A": "map", "X_B": "map", "X_C": "map"}, binaryData={"X_BINARY": "AAE="}),
        secret("login", {"X_B": "secret", "X_C": "secret"}),
    )
    sources = [
        {"configMapRef": {"name": "settings"}},
        {"secretRef": {"name": "login"}},
        {"secretRef": {"name": "login"}, "prefix": "X_P_"},
        {"configMapRef": {"name": "absent", "optional": True}},
    ]
    t.run_and_note(container(_SHOW, envFrom=sources, env=_literals(X_C="literal after $(X_C)")))


@paced(Pace.WAITS)
def secret_arrives_after_the_pod(t: Trial) -> None:
    _note_config_error(t, container(_SHOW, env=[_from("X_LATE", "secretKeyRef", name="late", key="key")]))
    t.create(secret("late", {"key": "here"}))
    t.note_status(t.wait_end())
    t.note("main", t.lines())


@case
def missing_secret_key(t: Trial) -> None:
    t.create(secret("login", {"key": "value"}))
    _note_config_error(t, container(env=[_from("X", "secretKeyRef", name="login", key="absent")]))


@case
def missing_config_map_key(t: Trial) -> None:
    t.create(config_map("settings", {"key": "value"}))
    _note_config_error(t, container(env=[_from("X", "configMapKeyRef", name="settings", key="absent")]))


@case
def missing_source_holds_only_its_container(t: Trial) -> None:
    t.start(container(envFrom=[{"configMapRef": {"name": "absent"}}]), container(name="other"))
    t.wait_running("other")
    t.note_status(t.wait_waiting("CreateContainerConfigError"))


@case
def resolved_again_at_each_start(t: Trial) -> None:
    t.create(config_map("settings", {"X_VALUE": "old"}))
    main = on_attempts(f"{HOLD}; exit 1", _SHOW, envFrom=[{"configMapRef": {"name": "settings"}}])
    t.start_ready(main, volumes=[SHARED], restartPolicy="OnFailure")
    t.api.patch("configmaps", "settings", {"data": {"X_VALUE": "new"}})
    t.note("while running", t.sh(f"sleep 2; {_SHOW}"))
    t.release()
    t.wait_phase(POD, "Succeeded")
    t.note("after a restart", t.lines())


@case
def service_links(t: Trial) -> None:
    ports = [{"name": "web-ui", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]
    service = t.create({"kind": "Service", "metadata": {"name": "x-shop"}, "spec": {"ports": ports}})
    t.alias(service["spec"]["clusterIP"], "<service-ip>")
    t.create({"kind": "Service", "metadata": {"name": "x-headless"}, "spec": {"clusterIP": "None", "ports": ports}})
    t.run(container(_SHOW), name="unlinked", enableServiceLinks=False)
    t.note("unlinked", t.lines("unlinked"))
    t.run_and_note(container(_SHOW, env=_literals(X_SHOP_SERVICE_PORT="mine")))
