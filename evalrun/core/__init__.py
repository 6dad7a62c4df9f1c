"""Plumbing that every stage shares: errors, files, parsers, secrets and user code."""
