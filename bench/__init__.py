"""Benchmarks. Each figure is a ratio within one run; see docs/performance.md."""
