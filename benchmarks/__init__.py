"""Benchmarks and long statistical suites. Each module runs as `python -m benchmarks.NAME`."""
