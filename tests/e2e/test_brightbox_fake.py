"""Holds the fake Brightbox to the vendor's recorded exchanges and fixtures."""

import base64
import json

import pytest

from fakes.brightbox import ACCOUNT, CLIENTS, LIMIT_REACHED, PASSWORD, USER, Brightbox

JSON = "application/json"


def assert_within(ours, theirs, place="body"):
    """The fake may leave fields out, but invents none and changes no type."""
    if ours is None or theirs is None:
        return
    assert type(ours) is type(theirs), place
    if isinstance(ours, dict):
        assert ours.keys() <= theirs.keys(), place
        assert ours.get("resource_type") in (None, theirs.get("resource_type")), place
        for key, value in ours.items():
            assert_within(value, theirs[key], f"{place}.{key}")
    elif isinstance(ours, list):
        for item in ours:
            assert_within(item, theirs[0], f"{place}[]")


@pytest.fixture
def cloud():
    with Brightbox() as fake:
        fake.tokens["token"] = "password"
        group = fake.add("server_groups", name="default")
        fake.add_server([group], fake.add_image("ubuntu"), fake.add_type("2gb.nbs", 2, 2048, 0))
        fake.add("config_maps", name="example.test", data={})
        yield fake


def test_the_recorded_exchanges_replay(cloud, specs):
    (image,), (server,) = cloud.objects["images"], cloud.objects["servers"]

    def basic(client, secret=None):
        return "Basic " + base64.b64encode(f"{client}:{secret or CLIENTS[client][0]}".encode()).decode()

    # Two of the errors were recorded on other endpoints, and the third with another grant.
    cases = {
        "token_client_credentials": {"authorization": basic("cli-fake1")},
        "token_invalid_client": {"authorization": basic("cli-fake1", "wrong")},
        "token_password": {"authorization": basic("app-fake1"), "body": {"username": USER, "password": PASSWORD}},
        "token_invalid_grant": {"authorization": basic("app-fake1"), "body": {"grant_type": "password"}},
        "error_invalid_token": {"authorization": "Bearer unknown"},
        "server_groups_list": {},
        "server_create": {"body": {"image": image}},
        "server_delete": {"path": f"/1.0/servers/{server}?account_id=acc-12345"},
        "error_conflict": {"method": "DELETE", "path": f"/1.0/servers/{server}?account_id=acc-12345"},
        "error_unprocessable": {"path": "/1.0/servers?account_id=acc-12345"},
    }
    folder = specs / "brightbox/recorded"
    assert cases.keys() == {file.stem for file in folder.iterdir()}
    for name, changes in cases.items():
        recorded = json.loads((folder / f"{name}.json").read_text())
        request = {"authorization": "Bearer token", **recorded["request"], **changes}
        body = json.dumps((recorded["request"]["body"] or {}) | changes.get("body", {})).encode()
        path = request["path"].replace("acc-12345", ACCOUNT)
        status, answer = cloud.answer(request["method"], path, request["authorization"], JSON, body)
        expected = recorded["response"]
        assert status == expected["status"], name
        assert_within(answer, expected["body"], name)
        for key in {"status", "error", "error_name", "token_type"} & set(answer if isinstance(answer, dict) else []):
            assert answer[key] == expected["body"][key], name


def test_every_collection_has_the_fixtures_shape(cloud, specs):
    def fixture(name):
        return json.loads((specs / f"brightbox/fixtures/{name}.json").read_text())

    for collection in cloud.objects:
        status, answer = cloud.answer("GET", f"/1.0/{collection}?account_id={ACCOUNT}", "Bearer token", JSON, b"")
        assert status == 200 and answer
        assert_within(answer, fixture(collection), collection)
    assert_within(LIMIT_REACHED[1], fixture("api_error_forbidden"))
