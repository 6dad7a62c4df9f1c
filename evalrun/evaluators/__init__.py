"""From a prediction to a score."""
