"""The contract: fields, sources, requests, transforms, the order, and views of sources."""

# `Source` makes its views by their written names, which importing them registers.
from headrace.core import mapped, transformed, views

__all__ = ["mapped", "transformed", "views"]
