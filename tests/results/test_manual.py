"""The examples in the manual run, and find what they say."""

import re
import shlex
from pathlib import Path

HOWTO = Path(__file__).parents[2] / "docs" / "howto"


def run_examples(page, qtopo):
    names = {}
    for language, code in re.findall(r"```(bash|python)\n(.*?)```", (HOWTO / page).read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "qtopo"
            qtopo(*arguments)
    return names


def test_queries(world, qtopo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run_examples("queries.md", qtopo)
    assert list(found["tellurides"]["formula"]) == ["SnTe"]
    assert found["causes"].to_dict() == {"failed": 4, "no_structure": 2, "stopped": 2}
    assert found["insulators"] == [["SnTe", 0.4]]
    assert found["trained_on"] == [["SnTe", "ann", 60]]
    assert [cell.reduced_formula for cell in found["cells"]] == ["TaAs"]
    assert [message for _, message in found["failed_jobs"]] == ["The stand-in did not finish its relax step"]
    assert {path.name for path in tmp_path.iterdir()} == {"topological.csv", "tellurides.csv", "SnTe.dot", "plots"}


def test_report(world, qtopo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("report.md", qtopo)
    assert (tmp_path / "report.html").read_text().count("<img") == 9  # 5 bands, loops, nodes and 2 rules
    assert len(list(tmp_path.glob("plots/TaAs_*.png"))) == 2
    assert (tmp_path / "SnTe_bands.pdf").exists()
