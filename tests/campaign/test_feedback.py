"""Invented verdicts as training rows."""

import pandas as pd
import pytest
from aiida import orm

from aiida_qtopo.calculations.feedback import rows_from_verdicts
from aiida_qtopo.calculations.training import train
from aiida_qtopo.data.verdict import VerdictData
from aiida_qtopo.errors import Refusal


def verdict(formula, topological, before=225, after=225):
    fields = {"formula": formula, "spacegroup": after, "spacegroup_before_relaxation": before, "evidence": {}}
    return VerdictData(fields | {"topological": topological}).store()


def test_conclusive_verdicts_train_the_next_rule_with_provenance(own_profile, tmp_path):
    verdict("InSb", None)
    with pytest.raises(Refusal, match="no conclusive verdict"):
        rows_from_verdicts()
    verdict("SnTe", True)
    newer = verdict("SnTe", True)
    polymorph = verdict("SnTe", False, before=62, after=63)
    verdict("PbTe", True)
    verdict("PbTe", False)

    rows = rows_from_verdicts()
    assert rows.to_frame().values.tolist() == [["SnTe", 225, 1, newer.uuid], ["SnTe", 62, 0, polymorph.uuid]]

    labels = [(f"Sn{n}Te", 1) for n in range(2, 22)] + [(f"Na{n}Cl", 0) for n in range(2, 22)]
    pd.DataFrame(labels, columns=["formula", "label"]).to_csv(tmp_path / "invented.csv", index=False)
    training = train("ann", data_file=tmp_path / "invented.csv", extra=rows, folds=2, epochs=2)
    assert training.metrics["data"]["added"] == 2
    ancestors = orm.QueryBuilder().append(orm.Node, filters={"id": training.model.pk}, tag="rule")
    assert newer.uuid in ancestors.append(VerdictData, with_descendants="rule", project="uuid").all(flat=True)
