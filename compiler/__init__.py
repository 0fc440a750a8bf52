"""From a model and schedules to native code. Never searches, never opens the log."""
