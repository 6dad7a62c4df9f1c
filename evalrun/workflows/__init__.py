"""What each command does: a short loop over an `Experiment` or over saved runs, and then a report."""
