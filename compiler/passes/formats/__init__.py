"""Layers in narrower number formats, as a plan with a measured error asks for them."""
