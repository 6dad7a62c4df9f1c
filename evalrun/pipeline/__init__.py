"""Wires the stages together: config, examples, predictions, scores, measures, verdict, run."""
