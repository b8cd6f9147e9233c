"""A real Prometheus on loopback."""

import json
from urllib.parse import urlencode

from harness.api import Object
from harness.configured import http_get
from harness.machine import free_port, scratch
from harness.process import Daemon


class Prometheus(Daemon):
    def __init__(self, scrape: Object) -> None:
        """`scrape` is one entry of `scrape_configs`. Its targets are scraped every second."""
        folder = scratch("prometheus")
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
        (folder / "config.json").write_text(json.dumps(config))
        self.address = f"127.0.0.1:{free_port()}"
        options = [f"--config.file={folder / 'config.json'}", f"--storage.tsdb.path={folder / 'data'}"]
        super().__init__("prometheus", ["prometheus", *options, f"--web.listen-address={self.address}"])
        self.wait_until(lambda: http_get(f"http://{self.address}/-/ready")[0] == 200, "readiness")

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """The labels and present value of each series."""
        status, body = http_get(f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, f"{expression}: {body}"
        return [(series["metric"], float(series["value"][1])) for series in json.loads(body)["data"]["result"]]
