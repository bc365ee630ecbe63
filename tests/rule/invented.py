"""Invented labels with a known law, so that most tests need no reference data."""

import numpy as np
import pandas as pd

from aiida_qtopo.rule.dataset import own_data

TAU = {"O": -3, "Na": -1, "S": -2, "Cl": -2.5, "Nb": 3, "Pd": 2, "Sb": 0.5, "Ta": 3.5, "Bi": 1}


def invented_rows(count=300, seed=0):
    """Topological where the mean of TAU is positive. Na and Ta never meet."""
    rng = np.random.default_rng(seed)
    rows = []
    while len(rows) < count:
        amounts = {str(s): int(rng.integers(1, 5)) for s in rng.choice(list(TAU), rng.integers(2, 4), replace=False)}
        if not {"Na", "Ta"} <= amounts.keys():
            formula = "".join(f"{symbol}{amount}" for symbol, amount in amounts.items())
            rows.append((formula, int(sum(TAU[symbol] * amount for symbol, amount in amounts.items()) > 0)))
    return pd.DataFrame(rows, columns=["formula", "label"])


def invented_data(count=300, seed=0, added=None):
    return own_data(invented_rows(count, seed), added)
