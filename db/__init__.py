"""The tuning log."""
