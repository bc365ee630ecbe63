import fcntl
import json
import os
import subprocess
import sys

import pytest
from aiida.manage.configuration import Profile, profile_context
from click.testing import CliRunner

from aiida_qtopo.cli import qtopo as command
from tests.stand_in.control import environment


@pytest.fixture(scope="session")
def world_folder(tmp_path_factory):
    """Built once, also when several workers share the tests."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "results_world"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "log").exists():
            with (folder / "log").open("w") as log:
                arguments = [sys.executable, "-m", "tests.results.world", folder]
                env = environment(AIIDA_PATH=folder)
                subprocess.run(arguments, env=env, cwd=folder, stdout=log, stderr=log, check=True, timeout=900)
            (folder / "built").touch()
    assert (folder / "built").exists(), (folder / "log").read_text()
    return folder


@pytest.fixture(scope="session")
def profile_named(world_folder, aiida_profile):
    """`qtopo` ran the campaigns, `imported` has their archive, and `empty` has nothing."""
    profiles = json.loads((world_folder / ".aiida" / "config.json").read_text())["profiles"]
    return lambda name: profile_context(Profile(name, profiles[name]), allow_switch=True)


@pytest.fixture
def world(profile_named):
    with profile_named("qtopo"):
        yield


@pytest.fixture(scope="session")
def qtopo():
    def run(*arguments, status=0):
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def report_file(profile_named, qtopo, tmp_path_factory):
    """With its plots as PDF in `figures` beside it."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    with profile_named("qtopo"):
        qtopo("report", "--output", path, "--max-plotted", 2, "--figures", path.with_name("figures"))
    return path
