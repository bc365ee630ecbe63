"""The extended model's features: element statistics, electron counts and charge balance, from the formula alone.

No feature names an element. Each rests on places in the periodic table, so it has a meaning for untrained elements.
"""

import numpy as np

MAX_ATOMS = 400  # in the reduced formula; a composition that needs more counts as an alloy, with no parity
MAX_DENOMINATOR = 24  # the least amount in such a formula
BALANCED_ELEMENTS = 5  # the most abundant ones may take any of their charges, and further ones only their first
CHARGES = 4
GROUP_BLOCKS = (
    (1, 1),
    (2, 2),
    (3, 3),
    (4, 5),
    (6, 7),
    (8, 10),
    (11, 12),
    (13, 13),
    (14, 14),
    (15, 15),
    (16, 16),
    (17, 18),
)

Table = dict[str, np.ndarray]


def describe(fractions: np.ndarray, table: Table) -> np.ndarray:
    """A row of features for each row of a `fraction_matrix`."""
    counts = np.count_nonzero(fractions, axis=1)
    features = None
    for count in np.unique(counts):
        rows = np.flatnonzero(counts == count)
        own = fractions[rows]
        elements = np.nonzero(own)[1].reshape(-1, count)
        # The most electronegative element first, so that a feature can speak of "the anion".
        order = np.argsort(-table["electronegativity"][elements], axis=1, kind="stable")
        elements = np.take_along_axis(elements, order, axis=1)
        part = _features(elements.T, np.take_along_axis(own, elements, axis=1).T, table)
        if features is None:
            features = np.empty((len(fractions), len(part)), dtype=np.float32)
        # Rounded, so that Bi2Se3 and Bi0.4Se0.6 fall on the same side of every threshold.
        features[rows] = np.array(list(part.values()), dtype=float).round(6).T
    return features


def _features(elements: np.ndarray, shares: np.ndarray, table: Table) -> dict[str, np.ndarray]:
    """For rows with the same number of elements. Arrays are (element, row)."""
    atoms = _atoms(shares)
    features = {"elements": np.full(len(atoms), len(elements)), "log_atoms": np.log(np.where(atoms, atoms, MAX_ATOMS))}
    features["largest_share"], features["anion_share"], features["cation_share"] = (
        shares.max(axis=0),
        shares[0],
        shares[-1],
    )
    for name, column in table.items():
        values = column[elements]
        mean = (shares * values).sum(axis=0)
        features |= {
            f"{name}_mean": mean,
            f"{name}_spread": np.sqrt((shares * (values - mean) ** 2).sum(axis=0)),
            f"{name}_least": values.min(axis=0),
            f"{name}_most": values.max(axis=0),
            f"{name}_anion": values[0],
            f"{name}_cation": values[-1],
        }
    group, valence, period = table["group"][elements], table["valence"][elements], table["period"][elements]
    for first, last in GROUP_BLOCKS:
        features[f"groups_{first}_{last}"] = (shares * ((first <= group) & (group <= last))).sum(axis=0)
    is_open = (group >= 3) & (group <= 11)
    features["transition_share"] = (shares * is_open).sum(axis=0)
    features["f_share"] = (shares * ((group == 3) & (valence > 3))).sum(axis=0)
    features["light_share"] = (shares * ((period <= 2) & (group >= 13))).sum(axis=0)
    features["heavy_share"] = (shares * ((period >= 6) & (group >= 4))).sum(axis=0)
    return (
        features
        | _electron_counts(shares, atoms, group, valence)
        | _charge_balance(shares, atoms, group, valence, period, table["electronegativity"][elements])
    )


def _atoms(shares: np.ndarray) -> np.ndarray:
    """Atoms in the reduced formula, or 0 where there are too many."""
    atoms = np.zeros(shares.shape[1])
    least = shares.min(axis=0)
    for amount in range(1, MAX_DENOMINATOR + 1):
        open_rows = np.flatnonzero((atoms == 0) & (amount <= least * (MAX_ATOMS + 0.5)))
        total = amount / least[open_rows]
        amounts = shares[:, open_rows] * total
        whole = (abs(amounts - amounts.round()) < 1e-6).all(axis=0)
        atoms[open_rows[whole]] = total[whole].round()
    return atoms


def _electron_counts(shares, atoms, group, valence) -> dict[str, np.ndarray]:
    electrons = (shares * valence).sum(axis=0)
    total = (electrons * atoms).round()
    is_transition = (group >= 3) & (group <= 11)
    transition = (shares * is_transition).sum(axis=0)
    main = (shares * (group >= 13)).sum(axis=0)
    sp = (shares * np.where((group >= 10) & (group <= 12), valence - 10, valence)).sum(axis=0)
    late = (shares * ((group >= 6) & (group <= 11))).sum(axis=0)
    return {
        "odd_electrons": np.where(atoms, total % 2, 0.5),
        "electrons_mod_4": np.where(atoms, total % 4 == 2, 0.25),
        "sp_electrons": sp,
        "octet_count": _ratio(sp, main, 16),
        "electrons_per_transition": _ratio(electrons, transition, 40),
        "eighteen_count": np.minimum(abs(_ratio(electrons, late, 40) - 18), 6),
    }


def _ratio(top: np.ndarray, bottom: np.ndarray, cap: float) -> np.ndarray:
    return np.minimum(np.divide(top, bottom, out=np.full(len(top), float(cap)), where=bottom > 0), cap)


def _charge_balance(shares, atoms, group, valence, period, chi) -> dict[str, np.ndarray]:
    is_hydrogen = (period == 1) & (group == 17)
    anion = np.where(is_hydrogen, -1, np.where(group >= 13, group - 18, np.where(group >= 10, group - 12, 0)))
    highest = np.where((group >= 10) & (group <= 12), valence - 10, valence)
    highest = np.where(group == 18, 0, highest)
    is_p = (group >= 13) & (group <= 17) & ~is_hydrogen
    lone_pair = np.where(is_p, valence - 2, highest)
    # Filled t2g (d6) and square-planar d8 shells of the late transition metals are closed too.
    is_late = (group >= 7) & (group <= 11)
    second = np.where(is_late, np.where(group >= 9, group - 8, group - 6), lone_pair)
    third = np.where(is_late & (group <= 10), group - 6, second)
    highest = np.where(group == 9, -1, highest)
    is_oxygen_like = (period == 2) & (group >= 16)
    can_be_anion = (anion < 0) & ((group >= 13) | (chi >= chi[0] - 0.3))
    states = np.stack([highest, second, third, np.where(can_be_anion, anion, highest)])
    first = np.arange(len(shares))[:, None] == 0
    states = np.where((first & (anion < 0) & (group >= 13)) | is_oxygen_like, anion, states)

    sums = (shares * states[0])[BALANCED_ELEMENTS:].sum(axis=0)[None]
    for index in range(min(len(shares), BALANCED_ELEMENTS)):
        sums = (sums[:, None] + shares[index] * states[:, index]).reshape(-1, len(atoms))
    sums = sums.round(9)
    nearest = np.take_along_axis(sums, abs(sums).argmin(axis=0)[None], axis=0)[0]

    # The plainest picture: non-metals near the top are anions, and the rest give what they can.
    is_anion = (group >= 13) & ((chi >= chi[0] - 0.35) | (group == 17) & ~is_hydrogen)
    demand = -(shares * anion * is_anion).sum(axis=0)
    excess = (shares * highest * ~is_anion).sum(axis=0) - demand
    is_transition = (group >= 3) & (group <= 11)
    transition = (shares * is_transition).sum(axis=0)
    left = (shares * np.where(is_transition, valence, highest) * ~is_anion).sum(axis=0) - demand
    return {
        "balanced": nearest == 0,
        "imbalance": nearest,
        "imbalance_size": abs(nearest),
        "imbalance_per_formula": np.minimum(abs(nearest) * np.where(atoms, atoms, MAX_ATOMS), 8),
        "excess": excess,
        "excess_size": abs(excess),
        "excess_with_lone_pairs": (shares * lone_pair * ~is_anion).sum(axis=0) - demand,
        "anion_total_share": (shares * is_anion).sum(axis=0),
        "d_electrons": np.maximum(_ratio(left, transition, 14), -4),
        "least_charge": sums.min(axis=0),
        "most_charge": sums.max(axis=0),
    }
