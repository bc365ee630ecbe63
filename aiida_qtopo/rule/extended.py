"""The extended model: a calibrated probability from formula features."""

from aiida_qtopo.rule.rule import Rule


class ExtendedModel(Rule):
    FORMAT = "aiida-qtopo extended model"
