"""Writes this version's archive for test_archives.py: `python -m tests.campaign.write_archive`.

Run it once for each release that changes a stored format, and keep the earlier archives. The engine is the stand-in,
and the labels, structures and verdicts are invented.
"""

import os
import sys
import tempfile
from pathlib import Path

ARCHIVES = Path(__file__).with_name("archives")


def write(folder):
    from aiida import orm
    from aiida.tools.archive import create_archive

    from aiida_qtopo import __version__
    from aiida_qtopo.calculations.training import train
    from aiida_qtopo.provision.profile import ensure_profile
    from tests.campaign.lab import Lab
    from tests.stand_in.control import SITE

    sys.path.insert(0, str(SITE))
    ensure_profile("qtopo")
    lab = Lab(folder)
    labels = folder / "invented_labels.csv"
    labels.write_text("formula,label\n" + "".join(f"Sn{n}Te,1\nNa{n}Cl,0\n" for n in range(2, 32)))
    rule = train("ann", data_file=labels, folds=2, epochs=20).model
    [structures] = lab.stand_in.write_structures(["SnTe", "NaCl"])["paths"]
    campaign = ["run", "SnTe", "NaCl", "Sn2Te", "--rule", rule.pk, "--min-score=-1e6", "--structures", structures]

    lab.stand_in.script("SnTe", fail_in="states")
    lab.qtopo(*campaign, *lab.options, "--label", "first")
    lab.stand_in.script("SnTe", verdict="strong_ti", z2=[1, 0, 0, 0], indicators={"z4": 3})
    lab.qtopo(*campaign, *lab.options, "--label", "second")
    ARCHIVES.mkdir(exist_ok=True)
    processes = orm.QueryBuilder().append(orm.ProcessNode).all(flat=True)
    create_archive(processes, ARCHIVES / f"{__version__}.aiida", include_logs=False)  # they hold this machine's paths


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="qtopo-archive-") as scratch:
        os.environ["AIIDA_PATH"] = scratch
        write(Path(scratch))
