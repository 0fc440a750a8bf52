"""Memory plans, threads, loaded code, and the compiled model."""
