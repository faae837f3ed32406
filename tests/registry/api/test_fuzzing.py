"""schemathesis, on every route that the registry describes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import select

from registry.db.tables.jobs import Job
from tests.support.fleet.registry import fields, shared_rig, working

pytestmark = pytest.mark.slow

EFFORT = int(os.environ.get("MASKWIRE_TEST_EFFORT", "1"))
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_server_error(postgres, tmp_path):
    with shared_rig(postgres.empty_database(), tmp_path) as rig, working(rig):
        # The reference keeps the first from being deleted.
        for name, schema in [("ticket", fields(a="string")), ("user", {"$ref": "maskwire:ticket@1.0.0"})]:
            rig.client.wait(rig.client.publish(name, schema))
        rig.client.roll_out_to_all("ticket", "1.0.0")
        description = f"{rig.url}/schema/openapi.json"
        options = {
            "--header": f"Authorization: Bearer {rig.admin_token}",
            "--checks": CHECKS,
            "--phases": "fuzzing" if EFFORT == 1 else "coverage,fuzzing,stateful",
            "--max-examples": 6 * EFFORT,
            "--seed": EFFORT,
            "--suppress-health-check": "all",
            "--generation-database": "none",
            "--request-timeout": 120,
        }
        hooks = {"SCHEMATHESIS_HOOKS": "tests.support.fuzzing", "PYTHONPATH": str(Path(__file__).parents[3])}
        run = subprocess.run(
            [sys.executable, "-m", "schemathesis.cli", "run", description, *(f"{k}={v}" for k, v in options.items())],
            env=os.environ | hooks | {"FUZZER_TOKEN_NAME": "admin", "no_proxy": "127.0.0.1"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600 * EFFORT,
        )
        print(run.stdout, run.stderr)
        assert run.returncode == 0
        operations = sum(map(len, rig.http.get(description).json()["paths"].values()))
        assert int(re.search(r"Tested: (\d+)", run.stdout)[1]) == operations
        assert list(rig.client.schemas(deleted=True)), "the fuzzer's token still works"
        errors = str(rig.rows(select(Job.error)))
        assert "internal error" not in errors and "crashed" not in errors
