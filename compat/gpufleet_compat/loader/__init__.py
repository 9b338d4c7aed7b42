"""The dynamic loaders of Linux and Windows, replayed over facts."""
