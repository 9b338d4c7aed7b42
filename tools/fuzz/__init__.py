"""Coverage-guided fuzzing of the parsers, outside CI."""
