"""Which file holds each channel at each time."""
