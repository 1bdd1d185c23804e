import re
import shlex

import pytest
from click.testing import CliRunner

from raysgns.cli import program
from raysgns.cli.flags import flag_name
from raysgns.options.config import Config


def help_of(name):
    return CliRunner().invoke(program, [name, "--help"], catch_exceptions=False).stdout


def flags_in(text):
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)


def test_the_help_of_train_leads_with_examples_and_ten_options():
    introduction, main, *_ = re.split(r"^\S.*:$", help_of("train"), flags=re.MULTILINE)
    assert "raysgns train corpus/ -o" in introduction
    assert len(flags_in(main)) == 10 and flags_in(main)[:3] == ["--output", "--config", "--objective"]


@pytest.mark.parametrize("name", ["train", "update", "refresh"])
def test_every_option_is_listed_once_and_the_examples_parse(name):
    shown = help_of(name)
    listed = flags_in(shown)
    assert len(listed) == len(set(listed))
    assert {flag_name(option).split("/")[0] for option in Config.names()} < set(listed)
    assert all(f"\n{heading}:\n" in shown for heading in Config.groups())
    examples = re.findall(rf"^ +raysgns {name} (.*)", shown, re.MULTILINE)
    assert len(examples) > 1
    for example in examples:
        program.commands[name].make_context(name, shlex.split(example))
