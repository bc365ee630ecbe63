"""Decision trees as plain arrays: written as text, and evaluated with NumPy alone."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from aiida_qtopo.rule.rule import finite

LEAF = -1


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in pre-order, so a split's left child is the next node. A row goes left if feature <= number."""

    features: np.ndarray  # LEAF for a leaf
    numbers: np.ndarray  # a split's threshold, or a leaf's value
    right: np.ndarray

    @classmethod
    def from_preorder(cls, features: Any, numbers: Any, feature_count: int) -> Self:
        features, numbers = np.array(features, dtype=np.intp), finite(numbers, "numbers")
        open_branches = 1 + np.cumsum(np.where(features == LEAF, -1, 1))
        whole = len(features) and features.shape == numbers.shape == open_branches.shape
        if not (whole and open_branches[-1] == 0 and open_branches[:-1].all()):
            raise ValueError("a tree's nodes do not make a tree")
        if features.min() < LEAF or features.max() >= feature_count:
            raise ValueError("a tree splits on a feature that does not exist")
        # A split's right child is the next node that starts with as many open branches as the split did.
        order = np.argsort(np.append(1, open_branches[:-1]), kind="stable")
        right = np.zeros_like(features)
        right[order[:-1]] = order[1:]
        return cls(features, numbers, right)

    def values(self, columns: np.ndarray) -> np.ndarray:
        """The leaf value for each row, from features (feature, row)."""
        count = columns.shape[1]
        values, rows, nodes = np.empty(count), np.arange(count), np.zeros(count, dtype=np.intp)
        while len(rows):
            features, numbers = self.features[nodes], self.numbers[nodes]
            if (done := features == LEAF).any():
                values[rows[done]] = numbers[done]
                rows, nodes, features, numbers = (array[~done] for array in (rows, nodes, features, numbers))
            nodes = np.where(columns.take(features * count + rows) <= numbers, nodes + 1, self.right[nodes])
        return values
