"""Read one crystal from a CIF, POSCAR or pymatgen JSON file."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pymatgen.core import Lattice, Structure
from pymatgen.io.vasp import Poscar

from aiida_qtopo.errors import Refusal
from aiida_qtopo.structures.checks import MAX_SITES, plain_crystal
from aiida_qtopo.structures.cif import parse_cif

MAX_FILE_BYTES = 20_000_000
_FORMATS = "A structure file is UTF-8 text: a CIF (.cif), pymatgen's JSON (.json), or a POSCAR (any other name)."


def read_structure(path: str | Path) -> Structure:
    """The ordered crystal in the file, in the file's own cell. A name without `.cif` or `.json` means POSCAR."""
    path = Path(path)
    kind, parse = _READERS.get(path.suffix.lower(), ("POSCAR", _parse_poscar))
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refusal(f"It is over the limit of {MAX_FILE_BYTES // 10**6} MB for a structure file.")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        with warnings.catch_warnings(action="ignore"):
            return plain_crystal(parse(text))
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from refusal
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}.") from error
    except Exception as error:  # pymatgen's parsers raise whatever the bad line happens to cause
        cause = "a line or a value is missing" if isinstance(error, IndexError) else str(error)[:200]
        raise Refusal(f"{path} cannot be read as {kind} ({cause}). {_FORMATS}") from error


def structure_from_json(document: Mapping[str, Any]) -> Structure:
    """From pymatgen's JSON form. `Structure.from_dict` would import and call whatever the site properties name."""
    sites = document["sites"]
    species = [{each["element"]: float(each.get("occu", 1)) for each in site["species"]} for site in sites]
    lattice = Lattice(document["lattice"]["matrix"], document["lattice"].get("pbc", (True, True, True)))
    return Structure(lattice, species, [[float(value) for value in site["abc"]] for site in sites])


def _parse_poscar(text: str) -> Structure:
    counts = [int(word) for line in text.splitlines()[5:7] for word in line.split() if word.isdecimal()]
    if sum(counts) > MAX_SITES:  # pymatgen would make room for them all before reading one
        raise Refusal(f"It counts {sum(counts)} atoms; the limit is {MAX_SITES}.")
    poscar = Poscar.from_str(text, read_velocities=False)
    if not poscar.true_names:
        raise Refusal("It names no elements. Add a line of element symbols above the line of atom counts.")
    return poscar.structure


def _parse_json(text: str) -> Structure:
    document = json.loads(text)
    return structure_from_json(document.get("structure", document))


_READERS = {".cif": ("CIF", parse_cif), ".mcif": ("CIF", parse_cif), ".json": ("pymatgen JSON", _parse_json)}
