import json
import re

import pandas as pd
import pytest
from aiida import orm

from aiida_qtopo.calculations.screening import ALGORITHM_VERSION, screen_formulas, select_candidates
from aiida_qtopo.data.rule import RuleData
from aiida_qtopo.data.table import TableData
from aiida_qtopo.errors import Refusal
from aiida_qtopo.rule.screening import select
from tests.screen.doubles import random_rule

SCORES = pd.DataFrame(
    [
        ("NaCl", 225, -30.0, 0.01),
        ("TaAs2", 12, 25.0, 0.6),
        ("As4Ta2", 12, 25.0, 0.6),
        ("TaAs2", 5, 25.0, 0.6),
        ("Bi", None, 20.0, 0.9),
        ("Bi2", None, 20.0, 0.9),
        ("NbAs", 109, 40.0, 0.4),
        ("FeSn", 191, None, 0.95),
        ("Qq", None, None, None),
    ],
    columns=["formula", "spacegroup", "g_q", "p_extended"],
)


@pytest.mark.parametrize(
    ("settings", "formulas"),
    [
        ({}, ["NbAs", "TaAs2", "TaAs2", "Bi"]),
        ({"top": 3}, ["NbAs", "TaAs2", "TaAs2"]),
        ({"min_score": 30}, ["NbAs"]),
        ({"min_score": 99}, []),
        ({"min_probability": 0.7}, ["Bi"]),
        ({"rank_by": "p_extended"}, ["FeSn", "Bi", "TaAs2", "TaAs2"]),
        ({"rank_by": "p_extended", "min_score": 21, "min_probability": 0}, ["TaAs2", "TaAs2", "NbAs"]),
    ],
)
def test_selection_drops_repeats_but_not_polymorphs(settings, formulas):
    assert list(select(SCORES, **settings).formula) == formulas


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"top": 0}, "at least 1"), ({"rank_by": "x"}, "not by `x`"), ({"min_probability": 0.5}, "needs --extended")],
)
def test_refused_selections(settings, cause):
    with pytest.raises(Refusal, match=cause):
        select(SCORES.drop(columns="p_extended"), **settings)


def test_candidates_lead_back_to_the_rule(aiida_profile):
    rule = RuleData(random_rule())
    frame = pd.DataFrame({"formula": ["NaN", None, "TaAs"], "spacegroup": [None, 1, 109], "key": list("abc")})
    scores = screen_formulas(rule, TableData(frame), orm.Dict())
    candidates = select_candidates(scores, orm.Dict({"min_score": -1000, "top": None}))

    assert list(scores.to_frame().status) == ["ok", "there is no formula", "ok"]
    assert candidates.to_frame()[["key", "formula", "input_key"]].to_numpy().tolist() == [
        ["candidate_0001", "TaAs", "c"],
        ["candidate_0002", "NaN", "a"],
    ]
    query = orm.QueryBuilder().append(TableData, filters={"id": candidates.pk}, tag="candidates")
    assert query.append(RuleData, with_descendants="candidates", project="id").all(flat=True) == [rule.pk]
    assert scores.creator.inputs.version == candidates.creator.inputs.version == ALGORITHM_VERSION
    with pytest.raises(Refusal, match="`minimum`"):
        select_candidates(scores, orm.Dict({"minimum": 1}))


def test_an_empty_table_gives_no_candidates(aiida_profile):
    scores = screen_formulas(RuleData(random_rule()), TableData(pd.DataFrame({"formula": []})))
    assert select_candidates(scores, orm.Dict()).to_frame().empty


@pytest.mark.parametrize(
    ("table", "options"), [("formula,sg,x\nNaN,,-1\nQq,1,\nTaAs,109,\nBi,P7,\n", ["--extended"]), ("FeSe\n", [])]
)
def test_store_records_what_it_prints(aiida_profile, run, table, options):
    stored = run("screen", "--store", "--json", *options, stdin=table)
    assert stored.stdout == run("screen", "--json", *options, stdin=table).stdout
    node = orm.load_node(int(re.search(r"node (\d+)", stored.stderr)[1]))
    assert sorted(node.to_frame().formula) == sorted(row["formula"] for row in json.loads(stored.stdout))
    assert node.creator.inputs.rule.to_rule().elements == random_rule().elements
    assert ("model" in node.creator.inputs) == bool(options)
