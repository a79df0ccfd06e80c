"""What the bytes of files mean, for the formats that several domains share."""
