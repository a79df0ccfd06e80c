"""The named data sets: their layouts, splits and downloads."""
