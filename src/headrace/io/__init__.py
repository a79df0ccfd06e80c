"""File access and formats that several domains share. Private."""
