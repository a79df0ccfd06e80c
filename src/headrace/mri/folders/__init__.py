"""From folders to scans: which files are a scan's channels, and which its labels."""
