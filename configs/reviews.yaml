name: review-sentiment
dataset:
  path: ../datasets/reviews.csv
  id: id
classifier:
  provider: anthropic
  model: claude-haiku-5-5
  system: Classify the sentiment of a product review. Judge what the writer means, not the words they use.
  labels:
    positive: satisfied overall, even with a small complaint
    negative: dissatisfied overall, even with a small compliment
    mixed: real praise and a real complaint, and neither wins
thresholds:
  accuracy: 0.85
  recall: 0.7
  recall.mixed: 0.6
variants:
  sonnet: {model: claude-sonnet-5-6}
  local: {provider: local}
