"""Checks exchanges against Microsoft's Swagger files, which are read from the folder that DAVIT_SPECS names."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft4Validator

type Json = dict[str, Any]

# Required by the spec, and left out of every recorded reply.
_NEVER_RETURNED = {"workspaceKey"}


def specs_folder() -> Path | None:
    if folder := os.environ.get("DAVIT_SPECS"):
        return Path(folder)
    if os.environ.get("CI"):
        raise RuntimeError("set DAVIT_SPECS to the folder of the vendors' specs")
    return None


@cache
def load(file: str) -> "Swagger | None":
    folder = specs_folder()
    return Swagger(json.loads((folder / file).read_text())) if folder else None


class Swagger:
    """Stricter than Swagger itself: an unknown member is an error, as is a read-only one in a request."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._paths = [(_pattern(template), item) for template, item in document["paths"].items()]
        self._closed = {
            sent: {name: self._close(self._with_subtypes(name), sent) for name in document["definitions"]}
            for sent in (True, False)
        }

    def request_errors(self, method: str, path: str, query: Mapping[str, str], body: object) -> list[str]:
        if not (operation := self._operation(method, path)):
            return ["the spec has no such operation"]
        parameters = [self._resolve(parameter) for parameter in operation.get("parameters", [])]
        known = {parameter["name"] for parameter in parameters if parameter["in"] == "query"}
        # Next-page links carry a token of the service's own.
        errors = [f"unknown parameter {name}" for name in query.keys() - known - {"$skiptoken"}]
        if query.get("api-version") != self._document["info"]["version"]:
            errors.append(f"api-version is {query.get('api-version')}")
        for parameter in parameters:
            if parameter["in"] == "body":
                errors += self._errors(parameter["schema"], body, sent=True)
        return errors

    def reply_errors(self, method: str, path: str, status: int, body: object) -> list[str]:
        responses = self._operation(method, path).get("responses", {})
        response = responses.get(str(status), responses.get("default") if status >= 400 else None)
        if response is None:
            return [f"the spec has no status {status}"]
        if isinstance(body, dict):
            return list(self._errors(response.get("schema", {"not": {}}), body, sent=False))
        return []

    def _operation(self, method: str, path: str) -> Json:
        items = (item for pattern, item in self._paths if pattern.fullmatch(path))
        return next((item[method.lower()] for item in items if method.lower() in item), {})

    def _errors(self, schema: Json, body: object, sent: bool) -> Iterator[str]:
        for error in Draft4Validator({"allOf": [schema], "definitions": self._closed[sent]}).iter_errors(body):
            yield f"{error.json_path}: {error.message[:300]}"

    def _resolve(self, node: Json) -> Json:
        if "$ref" not in node:
            return node
        _, section, name = node["$ref"].split("/")
        return dict(self._document[section][name])

    def _flatten(self, schema: Json) -> Json:
        merged = {key: value for key, value in schema.items() if key != "allOf"}
        for base in map(self._flatten, map(self._resolve, schema.get("allOf", []))):
            properties = base.get("properties", {}) | merged.get("properties", {})
            required = base.get("required", []) + merged.get("required", [])
            merged = base | merged | {"properties": properties, "required": required}
        return merged

    def _with_subtypes(self, name: str) -> Json:
        """A type with a discriminator may have the members of the types that extend it."""
        definitions = self._document["definitions"]
        schema = self._flatten(definitions[name])
        for other in definitions.values() if "discriminator" in schema else ():
            if {"$ref": f"#/definitions/{name}"} in other.get("allOf", []):
                schema["properties"] = other.get("properties", {}) | schema["properties"]
        return schema

    def _close(self, schema: Json, sent: bool) -> Json:
        closed = dict(schema)
        if "items" in schema:
            closed["items"] = self._close(schema["items"], sent)
        if members := schema.get("properties"):
            allowed = {name: member for name, member in members.items() if not (sent and member.get("readOnly"))}
            closed["properties"] = {name: self._close(member, sent) for name, member in allowed.items()}
            closed["required"] = [name for name in schema.get("required", []) if sent or name not in _NEVER_RETURNED]
            closed.setdefault("additionalProperties", False)
        return closed


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\{\w+\}", "[^/]+", template.replace("{filePath}", ".+")), re.IGNORECASE)
