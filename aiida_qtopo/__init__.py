"""Discover topological materials: a learned chemical rule, verified by spin-orbit DFT."""

# Import nothing here: the analysis program runs on clusters that have no AiiDA.
__version__ = "0.1.0"
