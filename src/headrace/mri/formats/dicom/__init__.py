"""DICOM series, which pydicom parses: from files to slices, and from slices to a volume."""
