"""The files in cluster/, checked offline. tests/launcher.sh runs the one for one's own machines."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config

from raysgns.cli import program
from raysgns.runtime.capacity import MARKET_LABEL

ROOT = Path(__file__).parents[1]
CLUSTER = ROOT / "cluster"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RAY_VERSION = "2.61.0"
LAUNCHER_FILES = ["aws.yaml", "gcp.yaml", "machines.yaml"]


def launcher_config(name):
    """With Ray's defaults filled in, some of which would install a nightly Ray or open the dashboard."""
    return prepare_config(yaml.safe_load((CLUSTER / name).read_text()))


@pytest.fixture
def rayjob():
    return yaml.safe_load((CLUSTER / "rayjob.yaml").read_text())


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
    assert copied >= {"pyproject.toml", PROJECT["readme"], "raysgns"}
    assert all((ROOT / name).exists() for name in copied)
    assert set(re.search(r"EXTRAS=(\S+)", text)[1].split(",")) <= set(PROJECT["optional-dependencies"])
    (install,) = re.findall(r"pip install (.+)", text)
    assert shlex.split(install)[1:] == [f"ray[default]=={RAY_VERSION}", "$(ls /dist/raysgns-*.whl)[$EXTRAS]"]


def test_rays_autoscaler_finds_room_for_the_rayjobs_run(rayjob):
    """This is not the CRD's schema, but the code that reads the cluster's part of the file in the head pod."""
    cluster = {"metadata": {"name": "test", "namespace": "test"}, "spec": rayjob["spec"]["rayClusterSpec"]}
    config = _derive_autoscaling_config_from_ray_cr(cluster)
    head, workers = (config["available_node_types"][name] for name in (config["head_node_type"], "workers"))
    name, command, *arguments = shlex.split(rayjob["spec"]["entrypoint"])
    flags = program.commands[command].make_context(command, arguments).params

    assert name in PROJECT["scripts"]
    assert (head["labels"][MARKET_LABEL], workers["labels"][MARKET_LABEL]) == ("on-demand", "spot")
    assert head["resources"]["CPU"] == workers["min_workers"] == 0
    assert workers["resources"]["CPU"] >= int(flags["threads"])
    assert workers["max_workers"] >= int(flags["num_workers"])


def test_the_rayjob_is_private_and_pinned(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"] == RAY_VERSION
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not cluster["headGroupSpec"].get("enableIngress")


def test_the_submit_script_is_the_command_line():
    command = [sys.executable, CLUSTER / "submit.py", "train", "--help"]
    assert "--num-workers" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
