"""The files in cluster/, checked offline. tests/launcher.sh runs the one for one's own machines."""

import importlib.metadata
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from click.testing import CliRunner
from packaging.requirements import Requirement
from packaging.version import Version
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

import raysgns
from raysgns.cli import program
from raysgns.files.location import Location
from raysgns.runtime.capacity import MARKET_LABEL
from raysgns.storage.manifest import find_manifest
from tests.clusters import eventually
from tests.scenarios import flags
from tests.support import fingerprint, topic_table, train, write_parquet

ROOT = Path(__file__).parents[1]
CLUSTER = ROOT / "cluster"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RAY_VERSION = "2.61.0"
LAUNCHER_FILES = ["aws.yaml", "gcp.yaml", "machines.yaml"]
needs_pinned_ray = pytest.mark.skipif(
    Version(ray.__version__) < Version(RAY_VERSION), reason="the files pin a later Ray"
)


def launcher_config(name):
    """With Ray's defaults filled in, some of which would install a nightly Ray or open the dashboard."""
    return prepare_config(yaml.safe_load((CLUSTER / name).read_text()))


@pytest.fixture
def rayjob():
    return yaml.safe_load((CLUSTER / "rayjob.yaml").read_text())


@needs_pinned_ray
@pytest.mark.parametrize("name", LAUNCHER_FILES)
def test_a_launcher_file_passes_rays_schema_and_keeps_the_cluster_private(name):
    config = launcher_config(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", " ".join(config["head_start_ray_commands"])) == ["127.0.0.1"]


@pytest.mark.parametrize("name", LAUNCHER_FILES)
def test_a_launcher_file_installs_the_wheel_on_every_node(name):
    config = launcher_config(name)
    assert config["file_mounts"] == {
        "~/raysgns-node/dist": "./dist",
        "~/raysgns-node/install.sh": "./cluster/install.sh",
    }
    for role in ("head", "worker"):
        commands = "\n".join(config[f"{role}_setup_commands"])
        (extra,) = re.findall(r"bash ~/raysgns-node/install\.sh (\w+)", commands)
        assert extra in PROJECT["optional-dependencies"]
        assert not re.search(r"pip install.*\bray", commands)


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_spot_machines_are_labelled_and_are_the_only_ones_with_cpus(name):
    config = launcher_config(name)
    markets = {}
    for type_name, node_type in config["available_node_types"].items():
        machine = node_type["node_config"]
        market = (machine.get("InstanceMarketOptions") or machine.get("scheduling") or {}).values()
        is_spot = "spot" in map(str.lower, market)
        assert (node_type["labels"][MARKET_LABEL] == "spot") == is_spot == (node_type["resources"]["CPU"] > 0)
        markets[type_name] = is_spot
    assert any(markets.values())
    assert not markets[config["head_node_type"]]


def test_the_install_script_takes_the_newest_wheel_and_pins_ray(tmp_path):
    """Its Python is a stand-in that writes down what it is asked to do."""
    for name in ("dist", "venv/bin"):
        (tmp_path / name).mkdir(parents=True)
    for age, version in enumerate(["0.10.0", "0.9.0"]):
        (wheel := tmp_path / f"dist/raysgns-{version}-py3-none-any.whl").touch()
        os.utime(wheel, (1000 - age, 1000 - age))
    (tmp_path / "install.sh").write_bytes((CLUSTER / "install.sh").read_bytes())
    (tmp_path / "venv/bin/python").write_text('#!/bin/sh\necho "$@" >>~/calls\n')
    (tmp_path / "venv/bin/python").chmod(0o755)

    for _ in range(2):
        subprocess.run(["bash", tmp_path / "install.sh", "s3"], env=os.environ | {"HOME": str(tmp_path)}, check=True)

    wanted = [word for word in (tmp_path / "calls").read_text().splitlines()[0].split()[3:] if word[0] != "-"]
    assert wanted == [f"ray[default]=={RAY_VERSION}", f"{tmp_path}/dist/raysgns-0.10.0-py3-none-any.whl[s3]"]
    assert (tmp_path / ".bashrc").read_text().count(f"{tmp_path}/venv/bin") == 1


def test_the_pinned_ray_is_one_that_the_package_accepts():
    (wanted,) = [need for need in map(Requirement, PROJECT["dependencies"]) if need.name == "ray"]
    assert RAY_VERSION in wanted.specifier


def test_the_image_is_built_from_what_the_wheel_needs():
    text = (CLUSTER / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (?!--from)(.+) \S+$", text, re.MULTILINE) for name in line.split()}
    assert copied >= {"pyproject.toml", PROJECT["readme"], "raysgns", "configs"}
    assert all((ROOT / name).exists() for name in copied)
    assert set(re.search(r"EXTRAS=(\S+)", text)[1].split(",")) <= set(PROJECT["optional-dependencies"])
    (install,) = re.findall(r"pip install (.+)", text)
    assert shlex.split(install)[1:] == [f"ray[default]=={RAY_VERSION}", "$(ls /dist/raysgns-*.whl)[$EXTRAS]"]


@needs_pinned_ray
def test_rays_autoscaler_finds_room_for_the_rayjobs_run(rayjob):
    """This is not the CRD's schema, but the code that reads the cluster's part of the file in the head pod."""
    cluster = {"metadata": {"name": "test", "namespace": "test"}, "spec": rayjob["spec"]["rayClusterSpec"]}
    config = _derive_autoscaling_config_from_ray_cr(cluster)
    head, workers = (config["available_node_types"][name] for name in (config["head_node_type"], "workers"))
    _, script, *arguments = shlex.split(rayjob["spec"]["entrypoint"])
    given = program.commands["refresh"].make_context("refresh", arguments).params

    assert f"COPY cluster/finish.sh {script}\n" in (CLUSTER / "Dockerfile").read_text()
    assert (head["labels"][MARKET_LABEL], workers["labels"][MARKET_LABEL]) == ("on-demand", "spot")
    assert head["resources"]["CPU"] == workers["min_workers"] == 0
    assert workers["resources"]["CPU"] >= int(given["threads"])
    assert workers["max_workers"] >= int(given["num_workers"])


def test_the_rayjob_is_private_and_pinned(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"] == RAY_VERSION
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not cluster["headGroupSpec"].get("enableIngress")


def strictly(schema):
    """As Kubernetes reads it: an object has only the fields that are listed."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return closed | {name: strictly(part) for name, part in schema.items()}


@pytest.mark.may_skip  # no package holds the file
@pytest.mark.skipif("RAYJOB_CRD" not in os.environ, reason="RAYJOB_CRD must name KubeRay's ray.io_rayjobs.yaml")
def test_the_rayjob_validates_against_kuberays_crd(rayjob):
    versions = yaml.safe_load(Path(os.environ["RAYJOB_CRD"]).read_text())["spec"]["versions"]
    (version,) = [version for version in versions if f"ray.io/{version['name']}" == rayjob["apiVersion"]]
    validator = jsonschema.Draft4Validator(strictly(version["schema"]["openAPIV3Schema"]))
    validator.validate(rayjob)
    rayjob["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["misspelt"] = 1
    assert not validator.is_valid(rayjob)


def test_every_node_that_may_run_a_job_gives_it_time_for_a_checkpoint(rayjob):
    from ray.dashboard.modules.job import job_supervisor

    variable = "RAY_JOB_STOP_WAIT_TIME_S"
    assert f'"{variable}"' in Path(job_supervisor.__file__).read_text()
    for config, role in itertools.product(map(launcher_config, LAUNCHER_FILES), ("head", "worker")):
        assert re.search(rf"export {variable}=600\b.*; ray start", config[f"{role}_start_ray_commands"][-1])
    pod = rayjob["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    assert pod["containers"][0]["env"] == [{"name": variable, "value": str(pod["terminationGracePeriodSeconds"])}]


def test_aws_asks_for_the_boto3_of_the_botocore_that_s3fs_brought(tmp_path):
    """Its Python is the real one, but for pip."""
    config, python = launcher_config("aws.yaml"), tmp_path / "raysgns-node/venv/bin/python"
    assert "boto3" not in " ".join(config["worker_setup_commands"])
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\n[ "$2" = pip ] && echo "$@" || exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    (line,) = [line for line in config["head_setup_commands"] if "boto3" in line]
    asked = subprocess.check_output(["bash", "-c", line], env=os.environ | {"HOME": str(tmp_path)}, text=True)
    assert asked.split()[-1] == f"boto3=={importlib.metadata.version('botocore')}"


def test_retries_of_the_rayjob_finish_an_evicted_run(rayjob, corpus, tmp_path):
    model, options = tmp_path / "model", {"epochs": 100}
    environment = os.environ | {"TMPDIR": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    entrypoint = ["bash", CLUSTER / "finish.sh", model, corpus, *flags(**options)]
    (container,) = rayjob["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]

    def attempt():
        return subprocess.run(entrypoint, env=environment, capture_output=True, text=True, check=False, timeout=300)

    def rounds_saved():
        manifest = find_manifest(Location.of(model))
        return manifest and manifest.checkpoint and manifest.checkpoint.run.report.rounds

    with subprocess.Popen([*entrypoint, "--checkpoint-seconds=0"], env=environment) as first:
        eventually(rounds_saved, "a checkpoint")
        with subprocess.Popen(container["lifecycle"]["preStop"]["exec"]["command"], env=environment):
            assert first.wait(300) == 128 + signal.SIGTERM  # a failure, which KubeRay retries

    # An attempt that cannot resume must not start afresh.
    saved, manifest = rounds_saved(), (model / "manifest.json").read_bytes()
    (model / "manifest.json").write_bytes(manifest[:20])
    assert attempt().returncode == 2
    assert (model / "manifest.json").read_bytes() == manifest[:20]
    (model / "manifest.json").write_bytes(manifest)

    retry = attempt()
    assert retry.returncode == 0
    assert retry.stderr.endswith("Version  1, resumed\n")
    assert 0 < saved < raysgns.load(model).report.rounds
    assert fingerprint(raysgns.load(model)) == fingerprint(train(corpus, **options))


def test_the_nightly_job_runs_every_night_and_is_not_retried_after_a_rejection(corpus, tmp_path):
    job = yaml.safe_load((CLUSTER / "nightly.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    (container,), logs = job["template"]["spec"]["containers"], shutil.copytree(corpus, tmp_path / "logs")
    _, *words = (word.replace("s3://REPLACE", str(tmp_path)) for word in container["command"] + container["args"])

    def night(*more):
        result = CliRunner().invoke(program, [*words, "--no-ray", *flags(), *more])
        return result.exit_code, json.loads(result.stdout)["outcome"]

    assert [night(), night()] == [(0, "trained"), (0, "idle")]
    write_parquet(logs / "next.parquet", topic_table(50, seed=1))
    (final,) = [rule["onExitCodes"] for rule in job["podFailurePolicy"]["rules"] if rule["action"] == "FailJob"]
    assert night("--max-drift=0") == (*final["values"], "rejected")
    assert night() == (*final["values"], "rejected")  # as when the first pod was evicted before it could tell
    assert final["containerName"] == container["name"]


def test_a_stuck_night_ends_before_the_next_begins():
    cron = yaml.safe_load((CLUSTER / "nightly.yaml").read_text())["spec"]
    job = cron["jobTemplate"]["spec"]
    assert cron["schedule"].endswith(" * * *")
    assert job["activeDeadlineSeconds"] + job["template"]["spec"]["terminationGracePeriodSeconds"] < 24 * 3600


def test_every_pod_asks_for_its_scratch_space(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    nightly = yaml.safe_load((CLUSTER / "nightly.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    for owner in (nightly, cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        (container,) = owner["template"]["spec"]["containers"]
        resources = container["resources"]
        assert resources["requests"]["ephemeral-storage"] == resources["limits"]["ephemeral-storage"]


def test_the_submit_script_is_the_command_line():
    command = [sys.executable, CLUSTER / "submit.py", "train", "--help"]
    assert "--num-workers" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
