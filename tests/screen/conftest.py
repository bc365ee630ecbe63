import pytest
from click.testing import CliRunner

from aiida_qtopo.cli import qtopo
from tests.screen.doubles import random_rule


@pytest.fixture(scope="session")
def rule_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("rule") / "rule.json"
    random_rule().save(path)
    return path


@pytest.fixture
def run(rule_file, tmp_path, monkeypatch):
    """`qtopo COMMAND ...` with the random rule, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, *arguments, stdin=None):
        line = [command, "--rule", str(rule_file), *map(str, arguments)]
        return CliRunner().invoke(qtopo, line, input=stdin, catch_exceptions=False)

    return invoke
