"""Provenance queries, plots and the report."""
