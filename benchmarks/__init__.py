"""Speed beside peers. Run one domain from the repository root: `python -m benchmarks.weather`."""
