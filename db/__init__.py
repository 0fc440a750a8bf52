"""The tuning log. It holds plain data, and knows nothing of the compiler."""
