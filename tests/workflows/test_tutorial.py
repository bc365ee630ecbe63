"""The tutorial's commands, as written."""

import re
import shlex

import pytest

from tests.installation import CHECKOUT, Installation


@pytest.mark.dft
@pytest.mark.usefixtures("espresso")  # skips without pw.x
def test_the_tutorial_ends_with_the_verdict_that_it_names(tmp_path, reference_data):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    user = Installation(tmp_path, {"QTOPO_DATA_DIR": str(reference_data)})
    user.run("qtopo", "setup", "--cores", 1)  # MPI ranks would wait on each other while other tests hold the cores
    blocks = re.findall(r"```bash\n(.*?)```", (CHECKOUT / "docs" / "tutorial.md").read_text("utf-8"), re.DOTALL)
    printed = {line: user.run(*shlex.split(line)).stdout for block in blocks for line in block.splitlines()}

    assert "enforced_semimetal" in printed["qtopo results"]
    assert "NaCl" not in printed["qtopo results"]
    assert "enforced_semimetal" in printed["qtopo why HgTe"]
    assert "HgTe" in (tmp_path / "report.html").read_text("utf-8")
    assert len((tmp_path / "ranked.csv").read_text("utf-8").splitlines()) == 6
