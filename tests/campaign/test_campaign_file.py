"""The YAML of `qtopo run --campaign`."""

import re

import click
import pytest

from aiida_qtopo.cli.run import run
from aiida_qtopo.errors import Refusal
from tests.installation import CHECKOUT


def options(folder, text, *arguments):
    (folder / "campaign.yaml").write_text(text)
    return run.make_context("run", ["--campaign", str(folder / "campaign.yaml"), *arguments]).params


def test_the_manuals_campaign_is_read_and_yields_to_the_command_line(tmp_path):
    text = re.search(r"```yaml\n(.*?)```", (CHECKOUT / "docs" / "howto" / "campaigns.md").read_text(), re.DOTALL)[1]
    (tmp_path / "bismuthides.csv").touch()
    given = options(tmp_path, text, "--top", "5")
    assert given["formulas"] == (str(tmp_path / "bismuthides.csv"),)
    assert (given["top"], given["max_running"], given["max_core_hours"]) == (5, 10, 20_000)
    assert given["overrides"]["options"]["all"]["queue_name"] == "long"


def test_values_stay_as_typed(tmp_path):
    (tmp_path / "Bi").mkdir()
    given = options(tmp_path, "formulas: [Bi, NaN, No]\nlabel: 2027-01-05\nno-relax: yes\ntop:\nstructures: Bi")
    assert given["formulas"] == ("Bi", "NaN", "No")
    assert (given["label"], given["no_relax"], given["top"]) == ("2027-01-05", True, None)
    assert given["source"] == (str(tmp_path / "Bi"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_runing: 3", "`max_runing` is not an option"),
        ("top: [1, 2]", "`top` takes what --top takes"),
        ("set: {relax: false}", "Settings go under `overrides`"),
        ("top: 2.5", "not a valid integer"),
        ("top: 1\ntop: 2", "duplicate key"),
        ("formulas: []", "`formulas` is empty"),
        ("- Bi", "must hold `option: value` lines"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises((Refusal, click.BadParameter), match=cause):
        options(tmp_path, text)


def test_a_bad_row_is_named_by_its_line_in_the_file(lab):
    (lab.folder / "list.csv").write_text("My list\n\nformula,note\nNaCl,a\nXx2O,b\n")
    (lab.folder / "campaign.yaml").write_text("formulas: list.csv\nrule: shipped\nstructures: .\n")
    lab.file("NaCl")
    result = lab.qtopo("run", "--campaign", lab.folder / "campaign.yaml", *lab.options, "--json")
    assert "Row 5: Xx2O" in result.stderr
    assert result.stdout == "[]\n"
