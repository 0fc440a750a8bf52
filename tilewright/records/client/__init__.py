"""Talking to a tuning service, with the standard library alone, so that a deployment needs no extra."""
