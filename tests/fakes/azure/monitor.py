"""Azure Monitor's metrics of a container group."""

from datetime import datetime, timedelta

from fakes.azure.arm import Resource
from fakes.azure.server import Refusal, Reply, Request
from fakes.azure.swagger import Json

_UNITS = {"CpuUsage": "Count", "MemoryUsage": "Bytes"}
_MINUTE = timedelta(minutes=1)


def metrics(request: Request, group: Resource) -> Reply:
    query = request.query
    if query.get("api-version") != "2018-01-01":
        raise Refusal(400, "InvalidApiVersionParameter")
    names = query.get("metricnames", "").split(",")
    asked = (query.get("aggregation", "").lower(), query.get("interval", "PT1M"), query.get("$filter"))
    if not set(names) <= _UNITS.keys() or asked != ("average", "PT1M", "containerName eq '*'"):
        raise Refusal(400, "BadRequest")
    start, end = (datetime.fromisoformat(at).replace(second=0, microsecond=0) for at in query["timespan"].split("/"))
    minutes = [start + _MINUTE * number for number in range((end - start) // _MINUTE)]

    def series(container: str, average: float) -> Json:
        points: list[Json] = [{"timeStamp": minute.isoformat(), "average": average} for minute in minutes]
        # The newest minute is listed before it has a value.
        del points[-1]["average"]
        return {"metadatavalues": [{"name": {"value": "containername"}, "value": container}], "data": points}

    def metric(name: str) -> Json:
        found = [series(container, it.usage[name]) for container, it in group.instances.items() if name in it.usage]
        return {"name": {"value": name}, "unit": _UNITS[name], "timeseries": found[: int(query.get("top", 10))]}

    return Reply(200, {"timespan": query["timespan"], "value": [metric(name) for name in names]})
