"""From files to stored values."""
