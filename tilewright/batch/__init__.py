"""Jobs of many models under one budget."""
