"""Schedules as data, each kernel's space of legal ones, and the default pick."""
