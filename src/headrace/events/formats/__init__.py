"""One decoder for each recording format."""
