import gc
import logging
import os
import tempfile
from functools import partial
from pathlib import Path

import pytest

from maskwire_cli.commands._shared.services import OWN_PACKAGES
from tests.support import models
from tests.support.servers.mosquitto import Mosquitto
from tests.support.servers.postgres import Postgres
from tests.support.servers.processes import find_program

# CI installs every real part, so there a skip means that something is broken.
NO_SKIPS = os.environ.get("MASKWIRE_TEST_NO_SKIPS") == "1"
# Tests start Python hundreds of times, and without bytecode each start compiles every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The GPU kernel is tested in Triton's interpreter, unless this is 0. Triton reads it when it is first imported.
os.environ.setdefault("TRITON_INTERPRET", "1")
# ONNX Runtime reports its use to its makers, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
PROGRAMS = {"chromium": "Chromium", "aarch64-linux-gnu-gcc": "A compiler for Arm", "qemu-aarch64": "QEMU"}


def _fail_if_skipped(report):
    if NO_SKIPS and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"MASKWIRE_TEST_NO_SKIPS is set, and this test did not run. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def pytest_collection_finish():
    """Collecting imports every library, and each full garbage collection would walk all their objects again."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaks


def pytest_terminal_summary(terminalreporter):
    """Name the real parts that this machine lacks."""
    with tempfile.TemporaryDirectory() as folder:
        programs = [partial(find_program, name, product, []) for name, product in PROGRAMS.items()]
        for find in (Postgres, partial(Mosquitto, Path(folder)), *programs):
            try:
                find()
            except pytest.skip.Exception as lack:
                terminalreporter.write_line(f"Lacked: {lack.msg}", yellow=True)


@pytest.fixture(autouse=True)
def _logging_is_left_alone():
    """Commands run in this process, and one that left the log silent would fail whichever later test reads it."""
    yield
    was_disabled = logging.root.manager.disable
    logging.disable(logging.NOTSET)
    assert not was_disabled
    for package in OWN_PACKAGES:
        logging.getLogger(package).setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared_data(pytestconfig):
    """The folder of public test data: maskbench/, json-schema-test-suite/, vocab/."""
    folder = os.environ.get("MASKWIRE_TEST_DATA")
    if not folder:
        pytest.skip("needs the public test data: set MASKWIRE_TEST_DATA (see docs/development.md)")
    path = Path(pytestconfig.invocation_params.dir, folder).resolve()
    if not path.is_dir():
        pytest.fail(f"MASKWIRE_TEST_DATA names {path}, which is not a folder")
    return path


@pytest.fixture(scope="session")
def q4_model():
    """The path of a real instruct model in Q4_0."""
    return models.q4_model()


@pytest.fixture(scope="session")
def granite():
    """The path of a model that is good enough to test the values of an extraction, in English and Chinese."""
    return models.granite()


@pytest.fixture(scope="session")
def whisper():
    """The path of Whisper base as a whisper.cpp file."""
    return models.whisper()


@pytest.fixture(scope="session")
def small_gguf(tmp_path_factory):
    """The path of a small vocabulary-only GGUF."""
    return models.small_vocabulary_gguf(tmp_path_factory.mktemp("vocabulary") / "small.gguf")
