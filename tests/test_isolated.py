"""scripts/isolated: what a command can see from inside, and what is left of it afterwards."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "isolated"
NOT_STARTED = 125

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")


def run(*command, **options):
    return subprocess.run([SCRIPT, *command], check=False, capture_output=True, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def namespaces():
    result = run("true")
    if "cannot create namespaces" in result.stderr:
        pytest.skip(result.stderr)


needs_namespaces = pytest.mark.usefixtures("namespaces")


def seen_inside(expression, **options):
    code = f"import json, os, psutil, socket; print(json.dumps({expression}))"
    result = run(sys.executable, "-c", code, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@needs_namespaces
def test_loopback_is_the_only_interface():
    """Some kernels put tunnel devices into every namespace. They are down and have no address."""
    assert seen_inside("[name for name, state in psutil.net_if_stats().items() if state.isup]") == ["lo"]
    assert set(seen_inside("[a.address for each in psutil.net_if_addrs().values() for a in each if a.netmask]")) <= {
        "127.0.0.1",
        "::1",
    }


@needs_namespaces
def test_a_server_inside_is_reached_and_one_outside_is_not():
    assert seen_inside("socket.socket().connect_ex((own := socket.create_server(('127.0.0.1', 0))).getsockname())") == 0
    with socket.create_server(("127.0.0.1", 0)) as outside:
        socket.create_connection(outside.getsockname()).close()
        assert seen_inside(f"socket.socket().connect_ex({outside.getsockname()})") != 0


@needs_namespaces
def test_the_command_keeps_its_user_and_sees_no_other_process():
    user, own, every = seen_inside("[os.getuid(), os.getpid(), psutil.pids()]")
    assert user == os.getuid()
    assert every == [1, own]


@needs_namespaces
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_a_child_in_a_session_of_its_own_does_not_outlive_the_script(ending):
    """The child holds standard output open, so that reading ends only when the child has."""
    command = "setsid sh -c 'echo $HOME; exec sleep 100' & read -r line; " + ("sleep 100" if ending else "true")
    script = subprocess.Popen([SCRIPT, "sh", "-c", command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    home = Path(script.stdout.readline().strip())
    assert (home / "ray_bootstrap_config.yaml").read_text() == "{}"
    if ending:
        script.send_signal(ending)
    script.communicate("\n", timeout=30)
    if ending == signal.SIGKILL:  # which leaves no chance to tidy up
        (home / "ray_bootstrap_config.yaml").unlink()
        home.rmdir()
    assert not home.exists()


@needs_namespaces
@pytest.mark.parametrize(("command", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -TERM $$", 143)])
def test_the_exit_status_is_passed_on(command, status):
    assert run("sh", "-c", command).returncode == status


@needs_namespaces
def test_home_is_scratch_but_compiled_kernels_are_kept(tmp_path):
    outside = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "RAY_ADDRESS": "auto"}
    inside = seen_inside("dict(os.environ)", env=outside)
    assert inside["HOME"] == inside["RAY_TMPDIR"] != str(tmp_path)
    assert inside["RAYSGNS_CACHE_DIR"] == str(tmp_path / ".cache" / "raysgns")
    assert (inside["RAY_USAGE_STATS_ENABLED"], inside["AWS_EC2_METADATA_DISABLED"]) == ("0", "true")
    assert "RAY_ADDRESS" not in inside
    assert seen_inside("os.environ['RAYSGNS_CACHE_DIR']", env=outside | {"RAYSGNS_CACHE_DIR": "chosen"}) == "chosen"


def test_without_namespaces_the_command_is_not_run(tmp_path):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho Operation not permitted >&2; exit 1\n")
    (tmp_path / "unshare").chmod(0o755)
    result = run("touch", tmp_path / "ran", env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert result.returncode == NOT_STARTED and "cannot create namespaces" in result.stderr
    assert not (tmp_path / "ran").exists()
