"""Finished VASP and Quantum ESPRESSO folders, read into one `Run` type."""
