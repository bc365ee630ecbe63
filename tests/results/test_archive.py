from aiida_qtopo.results import queries
from tests.results.test_queries import VIEWS


def test_an_imported_archive_gives_the_same_results_and_stories(qtopo, profile_named):
    questions = [("results", "--show", view, *form) for view in VIEWS for form in (["--json"], ["--output", "-"])]
    questions += [("why", name, *form) for name in ("SnTe", "HgTe", "FeAs", "BiSb", "Si") for form in ([], ["--json"])]
    answers, pks = {}, {}
    for name in ("qtopo", "imported"):
        with profile_named(name):
            answers[name] = [qtopo(*question).stdout for question in questions]
            pks[name] = list(queries.verdicts().index)
    assert answers["imported"] == answers["qtopo"]
    assert min(map(len, answers["imported"])) > 200
    assert pks["imported"] != pks["qtopo"]


def test_an_imported_archive_gives_the_same_report(qtopo, profile_named, report_file, tmp_path):
    with profile_named("imported"):
        qtopo("report", "--output", tmp_path / "report.html", "--max-plotted", 2)
    assert (tmp_path / "report.html").read_bytes() == report_file.read_bytes()
