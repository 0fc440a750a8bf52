"""Tuning as an HTTP service. Only `tilewright serve` imports it."""
