"""Completes the OpenAPI document with what FastAPI cannot see."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from stepfleet_gateway.bodies import BODY_MODELS
from stepfleet_gateway.problems import Problem


def install(api: FastAPI) -> None:
    generate = api.openapi

    def with_models() -> dict[str, Any]:
        document = generate()
        models = sorted(BODY_MODELS | {Problem}, key=str)
        _, schemas = models_json_schema(
            [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
        )
        document["components"]["schemas"].update(schemas["$defs"])
        return document

    api.openapi = with_models  # type: ignore[method-assign]
