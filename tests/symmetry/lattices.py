"""The lattice of atomic insulators' symmetry vectors, by induction, and the band structures that lie outside it."""

import numpy as np
from scipy.special import eval_chebyu

from aiida_qtopo.topology.crystal import is_lattice_vector

SHELLS = [(two_j, parity) for two_j in (1, 3, 5) for parity in (1, -1)]


def atomic_vectors(specimen, table):
    """Symmetry vectors, as rows, of every shell on every orbit. Their differences give every crystal-field level."""
    orbits = np.unique(specimen.orbit_of, return_inverse=True)[1]
    membership = np.eye(orbits.max() + 1)[orbits]
    blocks = []
    for point in table.points:
        traces = []
        for operation in point.operations:
            moves = specimen.grid @ operation.rotation.T + operation.translation - specimen.grid
            on_sites = (is_lattice_vector(moves) * np.exp(-2j * np.pi * moves @ point.k)) @ membership
            cosine = operation.spin.trace().real / 2
            shells = [eval_chebyu(j, cosine) * (parity if operation.determinant < 0 else 1) for j, parity in SHELLS]
            traces.append(np.outer(on_sites, shells).ravel())
        blocks.append(point.multiplicities(np.array(traces)))
    vectors = np.concatenate(blocks).T
    whole = np.rint(vectors.real).astype(int)
    np.testing.assert_allclose(vectors, whole, atol=2e-3)
    return np.unique(whole, axis=0)


def corepresentations(table):
    """Symmetry vectors, as rows, of each multiplet that time reversal allows at one point (Herring's test)."""
    rows = []
    for point in table.points:
        reversals = [
            each for each in table.crystal.operations_with_time_reversal if each.time_reversal and each.fixes(point.k)
        ]
        block = np.eye(len(point.irreps), dtype=int)
        if reversals:
            herring = np.mean([point.characters_of(each @ each) for each in reversals], axis=0).real
            mover = reversals[0]
            partners = np.conj([point.characters_of(mover.inverse @ each @ mover) for each in point.operations])
            block += np.rint(point.multiplicities(partners).real).astype(int).T * (herring < 0.5)[:, None]
        start = table.irreps.index(point.irreps[0])
        rows += [np.pad(row, (start, len(table.irreps) - start - len(row))) for row in np.unique(block, axis=0)]
    return np.array(rows)


def diagonalise(matrix):
    """Orders and rows, such that the rows are part of a basis of Z^n and orders × rows span the rows of `matrix`."""
    matrix = np.array(matrix)
    basis, orders = np.eye(matrix.shape[1], dtype=int), []
    while (rest := matrix[(done := len(orders)) :, done:]).any():
        row, column = np.unravel_index(np.where(rest, abs(rest), np.inf).argmin(), rest.shape)
        rest[[0, row]] = rest[[row, 0]]
        rest[:, [0, column]] = rest[:, [column, 0]]
        basis[[done, done + column]] = basis[[done + column, done]]
        rest[1:] -= np.outer(np.rint(rest[1:, 0] / rest[0, 0]).astype(int), rest[0])
        quotients = np.rint(rest[0, 1:] / rest[0, 0]).astype(int)
        rest[:, 1:] -= np.outer(rest[:, 0], quotients)
        basis[done] += quotients @ basis[done + 1 :]
        if not (rest[1:, 0].any() or rest[0, 1:].any()):
            orders.append(abs(rest[0, 0]))
    return np.array(orders), basis[: len(orders)]
