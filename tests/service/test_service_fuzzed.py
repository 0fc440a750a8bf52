"""Schemathesis sends valid and invalid requests to every operation. $FUZZ_EXAMPLES says how many when slow."""

import os

import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from queried_log import CONV
from schemathesis import GenerationMode
from service_in_process import URL, application

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "12"))


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with application(tmp_path_factory.mktemp("service")) as app:
        yield app


@pytest.fixture(scope="module")
def known(app):
    """Random names find nothing, so some requests get real ones, and go beyond the 404."""
    client = TestClient(app, base_url=URL)
    upload = client.post("/v1/uploads", content=b"model").json()["digest"]
    job = client.post("/v1/jobs", json={"model": upload}).json()["id"]
    client.post(f"/v1/jobs/{job}/cancel")  # Nobody waits for its events.
    return {"model": upload, "id": job, "digest": CONV}


@pytest.mark.parametrize("examples", [4, pytest.param(EXAMPLES, marks=pytest.mark.slow)])
def test_no_request_gives_a_server_error_or_an_answer_outside_the_schema(app, known, examples):
    schema = schemathesis.openapi.from_dict(app.openapi())
    schema.app = app
    schemathesis.checks.load_all_checks()
    checks = schemathesis.checks.CHECKS.get_by_names(
        ["not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"]
    )
    succeeded, operations = set(), [result.ok() for result in schema.get_all_operations()]
    for operation in operations:
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
        @given(cases, st.booleans())
        def send(case, at_random):
            for part in (case.path_parameters, case.body):
                if isinstance(part, dict) and not at_random:
                    part.update({name: known[name] for name in known.keys() & part.keys()})
            if case.call_and_validate(base_url=URL, checks=checks).status_code < 300:
                succeeded.add(case.operation.label)

        send()
    assert len(succeeded) >= len(operations) - 2  # A kernel's digest finds no upload, nor its inputs.
