"""A watch that lasts as long as its API server."""

import time
from collections.abc import Iterator

from harness import Api, ApiError, Object

_PAUSE_SECONDS = 0.1


def changes(api: Api, resource: str, **query: object) -> Iterator[tuple[str, Object]]:
    """A server that is short of CPU time ends or refuses watches. After an ERROR, this starts with all that exists."""
    version = "0"
    while True:
        try:
            for change, each in api.watch(resource, resourceVersion=version, **query):
                version = each["metadata"].get("resourceVersion", "0")
                yield change, each
        except ConnectionRefusedError:
            return
        except (OSError, ApiError):
            time.sleep(_PAUSE_SECONDS)
