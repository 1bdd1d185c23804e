"""Shared fixtures. Importing this file makes it safe to start Ray, so it must come before `import ray`."""

import atexit
import functools
import gc
import inspect
import os
import secrets
import shutil
import tempfile
from pathlib import Path

import platformdirs
import pytest
from click.testing import CliRunner, Result
from hypothesis import HealthCheck, settings

# Compiled kernels stay in the real home folder, so that only the first run pays for them.
os.environ.setdefault("RAYSGNS_CACHE_DIR", platformdirs.user_cache_dir("raysgns"))

# Unless it finds this file, a Ray head asks the clouds' metadata addresses who it is. The path is
# short because Ray's socket paths are limited to 107 bytes.
_HOME = tempfile.mkdtemp(prefix="r", dir="/tmp")
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
Path(_HOME, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(
    HOME=_HOME,
    RAY_TMPDIR=_HOME,
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps Ray on loopback
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_enable_worker_prestart="0",  # most of those processes would import Ray and never be used
    RAY_prestart_worker_first_driver="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_AUTH_TOKEN=secrets.token_hex(32),
    TPU_VISIBLE_CHIPS="",
    AWS_EC2_METADATA_DISABLED="true",
)
for _name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
    os.environ.pop(_name, None)

# Before click 8.2, a result had the two streams either apart or together. The tests read them both ways.
if "mix_stderr" in inspect.signature(CliRunner).parameters:
    CliRunner.__init__ = functools.partialmethod(CliRunner.__init__, mix_stderr=False)
    Result.output = property(lambda result: result.stdout + result.stderr)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Their files take longest. Left to the end, one would keep a worker of `pytest -n` busy while the others idle.
_FOLDERS_TO_START_WITH = ("runtime", "storage", "driver")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips, unless it is marked may_skip")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name not in _FOLDERS_TO_START_WITH)


def pytest_collection_finish():
    """Every collection of garbage would look at all that the tests have imported."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield), collector)


def _failed_if_skipped(report, node):
    is_expected = hasattr(report, "wasxfail") or node.get_closest_marker("may_skip")
    if report.skipped and not is_expected and node.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]}, and --no-skips was given."
    return report


@pytest.fixture(scope="module")
def local_ray():
    """One single-node cluster for a module's tests."""
    import ray

    from raysgns.runtime.ray_internals import without_helpers

    with without_helpers():
        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20)
    yield ray
    ray.shutdown()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder of two Parquet files of planted topics, with the columns id, label and text. Do not change it."""
    from tests.support import topic_table, write_parquet

    folder, table = tmp_path_factory.mktemp("corpus"), topic_table()
    write_parquet(folder / "part-0.parquet", table[:300], row_group_size=100)
    write_parquet(folder / "part-1.parquet", table[300:])
    return folder
