"""The tables of prepared data."""
