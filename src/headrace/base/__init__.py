"""Errors, option checks, types, fingerprints and locks, which every other layer uses."""
