"""Stand-ins for the suite's images, made from its own programs and this machine's."""

import json
from dataclasses import replace
from pathlib import Path

from conformance import upstream
from harness import Registry, images, scratch, tool
from harness.images import Recipe
from harness.lan import Lan

_PATH = {"Env": ["PATH=/usr/local/bin:/bin"]}
_WEB_ROOT = "/usr/local/apache2/htdocs"
# The fields of the suite's KUBE_TEST_REPO_LIST file, without their common ending.
_OPEN = ["promoterE2e", "buildImage", "gcEtcd", "gc", "sigStorage", "dockerLibrary", "cloudProviderGcp"]
_NEED_A_LOGIN = ["gcAuthenticated", "private"]


def _from_machine(*names: str) -> dict[str, Path]:
    return {f"/bin/{name}": Path("/usr/bin", name) for name in names}


def _recipes() -> dict[str, Recipe]:
    # Busybox's shell drops variables with names like `data-1`, which specs look for. Others quote /bin/sh's errors.
    shell = Recipe({"/usr/local/bin/sh": Path("/bin/bash")}, config=_PATH | {"Cmd": ["sh"]})
    web_server = replace(
        shell,
        files={f"{_WEB_ROOT}/index.html": "It works!\n"},
        config=_PATH | {"Cmd": ["sh", "-c", f"trap exit TERM; httpd -f -h {_WEB_ROOT} & wait"]},
    )
    agnhost = Recipe(
        {"/agnhost": upstream.program("agnhost"), "/bin/nc": Path("/bin/nc.openbsd")}
        | _from_machine("bash", "curl", "dig", "getent", "ip"),
        # Busybox's shell would run its own `nc` and `ip`.
        links={"/agnhost-2": "agnhost", "/bin/sh": "bash"},
        files={
            "/etc/passwd": "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/home:/bin/sh\n",
            "/etc/group": "root:x:0:\nuser-defined-in-image:x:1000:\n"
            "group-defined-in-image:x:50000:user-defined-in-image\n",
            "/uploads/.keep": "",
            **{f"/{name}": upstream.program(name).read_text() for name in ("localhost.crt", "localhost.key")},
        },
        config=_PATH | {"Entrypoint": ["/agnhost"], "Cmd": ["pause"]},
    )

    def only(path: str, source: Path, **config: object) -> Recipe:
        return Recipe({path: source}, config={"Entrypoint": [path], "Cmd": None, **config})

    return {
        "agnhost:2.56": agnhost,
        "jessie-dnsutils:1.7": agnhost,
        "nautilus:1.7": replace(
            agnhost,
            files={**agnhost.files, "/data.json": '{"image": "nautilus.jpg"}'},
            config={**agnhost.config, "Cmd": ["test-webserver"]},
        ),
        "busybox:1.37.0-1": shell,
        "alpine:3.7": shell,
        "nonroot:1.4": replace(shell, config={**shell.config, "User": "1234"}),
        "nonewprivs:1.3": replace(only("/nnp", upstream.program("nonewprivs")), setuid=["/nnp"]),
        "pause:3.10.1": only("/pause", upstream.program("pause"), User="65535:65535"),
        "etcd:3.6.4-0": only("/usr/local/bin/etcd", tool("etcd")),
        "sample-apiserver:1.29.2": only("/sample-apiserver", upstream.program("sample-apiserver")),
        # Specs that change an image tell the versions apart by their IDs.
        **{
            name: replace(web_server, config={**web_server.config, "Labels": {"name": name}})
            for name in ("nginx:1.14-4", "nginx:1.15-4", "httpd:2.4.38-4", "httpd:2.4.39-4")
        },
    }


def serve(lan: Lan) -> Path:
    """Serves the images on every host's loopback, and returns the file that sends the suite there."""
    public, private = Registry(), Registry(("user", "password"))
    for registry in (public, private):
        lan.share_loopback(registry.port)
    recipes = {f"localhost/{name}": recipe for name, recipe in _recipes().items()}
    archive = images.build(recipes)
    for image in recipes:
        public.push(image.removeprefix("localhost/"), image, archive)
    addresses = dict.fromkeys(_OPEN, public.address) | dict.fromkeys(_NEED_A_LOGIN, private.address)
    # Nothing listens on this port.
    addresses["invalid"] = "127.0.0.1:1"
    file = scratch("registries") / "list.json"
    file.write_text(json.dumps({f"{name}Registry": address for name, address in addresses.items()}))
    return file
