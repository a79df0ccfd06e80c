"""Decompression and checksums."""
