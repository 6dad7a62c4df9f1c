dataset: {path: data.csv, id: id, split_column: split}
classifier:
  provider: recorded
  labels: [a, b]
  output: {label: predicted, confidence: confidence}
thresholds: {accuracy: 0.6}
