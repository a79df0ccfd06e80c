"""Passes over a whole source: statistics and prepared data. Private.

Not named `prepare`: importing it would replace the function `headrace.prepare`.
"""
