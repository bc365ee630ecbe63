"""`qtopo verify`."""

from pathlib import Path
from typing import Any

import click

from aiida_qtopo.cli.launching import Launch, launch_options
from aiida_qtopo.cli.options import open_profile
from aiida_qtopo.errors import Refusal


@click.command()
@click.argument("materials", metavar="STRUCTURE_FILE|MP_ID...", nargs=-1, required=True)
@launch_options
def verify(materials: tuple[str, ...], **options: Any) -> None:
    """Find the band topology of given crystals with spin-orbit DFT.

    \b
    Examples:
      qtopo verify SnTe.cif --protocol fast
      qtopo verify mp-1936 --no-relax --code vasp_ncl@cluster --submit
    """
    from aiida import orm

    from aiida_qtopo.cli.outcome import show_dry_run, show_verdicts
    from aiida_qtopo.engines.choice import load_engine
    from aiida_qtopo.structures.files import read_structure
    from aiida_qtopo.workflows.preflight import preflight
    from aiida_qtopo.workflows.verify_many import VerifyManyWorkChain

    launch = Launch.take(options)
    open_profile()
    inputs = launch.inputs()
    engine = load_engine(inputs["codes"], inputs["settings"].get_dict())

    structures = {}
    for number, material in enumerate(materials, 1):
        structures[f"material_{number}"] = orm.StructureData(pymatgen=read_structure(Path(material)))
    for material, structure in zip(materials, structures.values(), strict=True):
        try:
            preflight(engine, structure)
        except Refusal as refusal:
            raise Refusal(f"{material}: {refusal}") from None

    if launch.dry_run:
        return show_dry_run(engine, structures, launch.as_json)
    builder = VerifyManyWorkChain.get_builder()
    builder._update(inputs, structures=structures)
    if node := launch.start(builder):
        show_verdicts(node, list(structures), launch.as_json)
