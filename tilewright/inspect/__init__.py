"""Looking at a compiled model or a log: explanations, drawings, profiles and reports."""
