"""Speed and agreement beside another engine, by the method that docs/benchmarks.md describes."""
