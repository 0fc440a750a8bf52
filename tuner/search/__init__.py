"""What to try: tasks, strategies and the cost model."""
