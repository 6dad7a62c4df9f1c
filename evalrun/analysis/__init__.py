"""Scores in, numbers and verdicts out. Nothing here reads or writes."""
