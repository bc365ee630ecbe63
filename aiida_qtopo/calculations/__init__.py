"""Calcfunctions, and the analysis CalcJob with its parser."""
