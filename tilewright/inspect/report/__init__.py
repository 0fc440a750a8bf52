"""A tuning log as charts, and as one page of them."""
