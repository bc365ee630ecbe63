"""Formulas, the data set, the rule and the models that learn it. No AiiDA."""
