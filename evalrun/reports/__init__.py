"""Renders runs for people and for CI. Nothing here computes a measure or a verdict."""
