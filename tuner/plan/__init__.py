"""Decisions about the whole model, and the plan that records them."""
