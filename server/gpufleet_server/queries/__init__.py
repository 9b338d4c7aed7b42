"""Answers the questions of the commands and the page."""
