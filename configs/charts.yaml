name: chart-types
dataset:
  path: ../datasets/charts.csv
  id: id
  input: image
  files: ../datasets/charts
classifier:
  provider: anthropic
  model: claude-haiku-5-5
  system: Say what kind of chart this is.
  attachments: image
  labels:
    bar: bars, upright or on their side
    line: points that are joined in order
    pie: a pie or a ring
    scatter: loose points, with or without a trend line
thresholds:
  accuracy: 0.9
