"""Timing it: runners, their workers, and the statistics of a noisy machine."""
