import os
import subprocess
import sys

import jsonschema
from fastapi import Depends, HTTPException
from fastapi.testclient import TestClient

from overflight.api.app import create_app
from overflight.schema.pydantic_models import build_request_model, build_response_model
from overflight.settings import Settings
from overflight.tasks.registry import TASKS
from tests.support.server import Server


def test_every_example_in_the_docs_works_and_responds_as_documented(create_client):
    client = create_client()
    document = client.get("/openapi.json").json()
    request_count = 0
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            if "{id}" in path or "{version}" in path or path.endswith(("outcomes", "rollback")):
                continue  # these name something that a user has made
            body = route.get("requestBody", {}).get("content", {}).get("application/json")
            if body:
                jsonschema.validate(body["example"], body["schema"] | document)
            query = {p["name"]: p["example"] for p in route.get("parameters", []) if "example" in p}
            response = client.request(
                method, path.format(task="noise"), params=query, json=body and body["example"]
            )
            assert response.status_code == 200, (path, response.text)
            media_type = response.headers["content-type"].partition(";")[0]
            documented = route["responses"]["200"]["content"][media_type]
            if media_type == "application/json":
                jsonschema.validate(response.json(), documented["schema"] | document)
            request_count += 1
    assert request_count > 20


def test_a_dependency_runs_on_every_route(models_dir, sqlite_url):
    def reject_request():
        raise HTTPException(418)

    settings = Settings(models_dir=models_dir, database_url=sqlite_url)
    app = create_app(settings, [Depends(reject_request)])
    with TestClient(app, base_url="http://127.0.0.1") as client:
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods:
                assert client.request(method, path).status_code == 418, path


def test_each_task_has_named_request_and_response_classes(create_client):
    client = create_client()
    paths = client.get("/openapi.json").json()["paths"]
    for name, task in TASKS.items():
        for route, infix in (("predict", ""), ("batch", "Batch")):
            operation = paths[f"/v1/{name}/{route}"]["post"]
            assert operation["operationId"] == f"{route}_{name}"
            parts = {"Request": operation["requestBody"], "Response": operation["responses"]["200"]}
            for suffix, part in parts.items():
                expected = {"$ref": f"#/components/schemas/{name.title()}{infix}{suffix}"}
                assert part["content"]["application/json"]["schema"] == expected
        request = build_request_model("Request", task.request)(**task.example)
        response = client.post(f"/v1/{name}/predict", content=request.model_dump_json())
        build_response_model("Response", task.response).model_validate_json(response.content)


def test_generated_requests_get_no_500_and_no_response_off_its_schema(
    models_dir, sqlite_url, tmp_path
):
    """SCHEMATHESIS holds other options for a longer run, such as `--max-time=600`."""
    default_options = "--phases=examples,fuzzing --max-examples=6 --seed=1 --no-shrink"
    checks = ["status_code", "content_type", "response_headers", "response_schema"]
    with Server(models_dir, sqlite_url) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks=not_a_server_error" + "".join(f",{c}_conformance" for c in checks)]
        command += ["--suppress-health-check=all", "--warnings=off", "--request-timeout=120"]
        command += os.environ.get("SCHEMATHESIS", default_options).split()
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    print(process.stdout, process.stderr, server.output())
    assert process.returncode == 0
    assert " passed" in process.stdout
