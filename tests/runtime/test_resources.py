"""A container's limits. The program runs in a mount namespace, with control groups of the test's making."""

import os
import subprocess

import pytest

from tests.support import command

CONTAINER = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
LIMITS = {
    "version 2": ("0::/pod/app", {"cpu.max": "100000 100000", "pod/memory.max": 9000, "pod/app/memory.max": "max"}),
    "version 1": (
        "4:memory:/docker/unseen\n1:cpu,cpuacct:/docker/unseen",
        {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 9000},
    ),
}


@pytest.mark.parametrize(("groups", "files"), LIMITS.values(), ids=LIMITS)
def test_a_run_takes_its_cpus_and_memory_from_the_container(corpus, tmp_path, groups, files):
    if not os.path.exists("/sys/fs/cgroup") or subprocess.run([*CONTAINER, "true"], check=False).returncode:
        pytest.skip("it needs Linux's mount namespaces")
    (tmp_path / "groups").write_text(groups)
    for name, limit in files.items():
        (path := tmp_path / "limits" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{limit}\n")
    enter = 'mount --bind limits /sys/fs/cgroup && mount --bind groups /proc/$$/cgroup && exec "$@"'
    arguments = [*CONTAINER, enter, "sh", *command("train", corpus, "-o", "model")]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=300)
    assert "1 worker(s) of 1 thread(s)" in result.stderr
    assert "1 server(s) have 9,000" in result.stderr
