"""Named data sets, class folders, splits and downloads."""
