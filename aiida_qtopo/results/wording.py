"""Values as people read them, in the terminal and in the report."""

import re
from collections.abc import Mapping
from typing import Any

VERDICT_NAMES = {
    "strong_ti": "strong topological insulator",
    "weak_ti": "weak topological insulator",
    "crystalline_ti": "topological crystalline insulator",
    "enforced_semimetal": "symmetry-enforced semimetal",
    "weyl_semimetal": "Weyl semimetal",
    "nodal_semimetal": "nodal semimetal",
    "trivial": "trivial",
    "inconclusive": "inconclusive",
}
OUTCOME_NAMES = {  # of a candidate that has no verdict
    "failed": "failed",
    "no_structure": "no structure",
    "stopped": "stopped",
    "running": "still running",
    "waiting": "waiting for its turn",
}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def subscripted(formula: str) -> str:
    """Bi₂Se₃. There is no subscript point, so a formula with decimals stays as it is."""
    return formula.translate(_SUBSCRIPTS) if re.fullmatch(r"[A-Z(][A-Za-z0-9()]*", formula) else formula


def invariants(verdict: Mapping[str, Any]) -> str:
    """The Z2 indices, the indicators that are not zero, and the number of Weyl nodes."""
    parts = ["({};{}{}{})".format(*verdict["z2"])] if verdict["z2"] else []
    parts += [f"{name}={value}" for name, value in sorted((verdict["indicators"] or {}).items()) if value]
    if verdict["weyl_nodes"]:
        parts.append(f"{sum(node['copies'] for node in verdict['weyl_nodes'])} Weyl nodes")
    return " ".join(parts)


def printable(text: str) -> str:
    """Control characters in a user's cell would steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)
