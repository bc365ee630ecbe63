"""Z2Pack's answers for a model, by default with its own settings. It sees the Hamiltonian, and none of our code."""

import logging

import numpy as np
import z2pack

logging.getLogger("z2pack").setLevel(logging.ERROR)


class Reference:
    def __init__(self, hamiltonian, bands=2, **settings):
        self.kpoints, self._settings = 0, settings
        self._system = z2pack.hm.System(lambda k: hamiltonian(np.array([k], dtype=float))[0], bands=bands)
        eigenstates = self._system.get_eig

        def counted(kpoints):
            self.kpoints += len(kpoints) - 1  # the last point of a loop is the first again
            return eigenstates(kpoints)

        self._system.get_eig = counted

    def z2(self):
        planes = [
            z2pack.invariant.z2(self._run(lambda s, t, axis=axis, offset=offset: np.roll([offset, t, s / 2], axis)))
            for axis in range(3)
            for offset in (0, 0.5)
        ]
        return [(planes[0] + planes[1]) % 2, *planes[1::2]]

    def chern_number(self, surface):
        return round(z2pack.invariant.chern(self._run(surface)))

    def chirality(self, k, radius):
        return self.chern_number(z2pack.shape.Sphere(k, radius))

    def _run(self, surface):
        return z2pack.surface.run(system=self._system, surface=surface, **self._settings)
