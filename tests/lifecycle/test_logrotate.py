"""The real logrotate turns a log over between the nights of a model."""

import itertools
import shutil
import subprocess
from collections import Counter

import pytest

import raysgns
from tests.support import QUICK, counts

pytestmark = pytest.mark.skipif(not shutil.which("logrotate"), reason="logrotate is not installed")

WAYS = ["create", "copytruncate", "copy"]
PACKINGS = ["nocompress", "compress", "compress delaycompress"]
NAMINGS = ["", "dateext", "olddir"]
SET_UPS = [" ".join(filter(None, parts)) for parts in itertools.product(WAYS, PACKINGS, NAMINGS)]
QUICK_ONES = ("create compress delaycompress", "copytruncate compress dateext", "create nocompress olddir")


def lines_of(day, part):
    """Days of lines that are all alike, and days of distinct ones. Some lines come every day."""
    own = [f"day{day} {part}" + f" line{line}" * (day % 2) for line in range(25)]
    return [*own[:10], "ok ok", *own[10:], "ok ok", "milk bread"]


@pytest.mark.parametrize(
    "set_up", [pytest.param(each, marks=() if each in QUICK_ONES else pytest.mark.slow) for each in SET_UPS]
)
@pytest.mark.parametrize("has_late_lines", [True, False])
def test_every_line_is_counted_once(tmp_path, set_up, has_late_lines):
    logs = tmp_path / "logs"
    log = logs / "app.log"
    logs.mkdir(0o755)
    (tmp_path / "old").mkdir(0o755)
    expected = Counter()

    def write(lines):
        with log.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        expected.update(" ".join(lines).split())

    for day in range(5):
        write(lines_of(day, "morning"))
        model = raysgns.refresh(tmp_path / "model", logs, **QUICK | {"epochs": 1})
        assert counts(model) == expected
        if has_late_lines and "olddir" not in set_up:  # which would take these lines away unseen
            write(lines_of(day, "evening"))
        directives = set_up.replace("olddir", f"olddir={tmp_path}/old").split()
        directives += [f"dateformat=-2024010{day}", "rotate=2"]
        (tmp_path / "conf").write_text(
            "\n".join([f"{log} {{", *(each.replace("=", " ", 1) for each in directives), "}\n"])
        )
        (tmp_path / "conf").chmod(0o644)
        subprocess.run(["logrotate", "--force", "--state", tmp_path / "state", tmp_path / "conf"], check=True)
        if day == 2:
            assert counts(raysgns.refresh(tmp_path / "model", logs)) == expected
