"""No object that the API server accepts spoils a list or a watch."""

import json

from harness import container, pod

LAST_SECOND = "9999-12-31T23:59:59Z"
# The API server turns this into a time in the year 10000, and writes that in a form which is not RFC 3339.
PAST_THE_LAST_YEAR = "9999-12-31T23:59:59-23:00"


def add_managed_fields(ns, target):
    entry = {"manager": "odd", "operation": "Update", "apiVersion": "v1", "time": LAST_SECOND}
    entry |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:x": {}}}}}
    patch = json.dumps([{"op": "add", "path": "/metadata/managedFields/-", "value": entry}])
    stored = ns.kubectl("patch", target, "--type=json", "--patch", patch, "--output=json", "--show-managed-fields")
    assert LAST_SECOND in stored.stdout


def add_condition(ns, target, time):
    condition = {"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": time}
    ns.kubectl("patch", target, "--subresource=status", "--patch", json.dumps({"status": {"conditions": [condition]}}))


def test_objects_with_far_future_times_stop_no_pod(davit, ns):
    node = davit()
    ns.kubectl("create", "configmap", "odd", "--from-literal=key=value")
    ns.kubectl("create", "service", "clusterip", "odd", "--tcp=80")

    def run_pod(name):
        ns.create(pod(name, node.node, container("sleep 600", envFrom=[{"configMapRef": {"name": "odd"}}])))
        ns.wait_ready(name)

    run_pod("odd")
    for target in ("service/odd", "configmap/odd", "pod/odd"):
        add_managed_fields(ns, target)
    add_condition(ns, "service/odd", LAST_SECOND)
    add_condition(ns, "pod/odd", PAST_THE_LAST_YEAR)
    run_pod("seen-by-a-watch")

    node.restart()
    run_pod("seen-by-a-list")
    ns.kubectl("delete", "pod/odd", "--wait=false", "--grace-period=1")
    ns.wait_gone("odd")
