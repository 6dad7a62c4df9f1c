name: tweet-sentiment
dataset:
  path: ../datasets/tweets.csv
  id: id
  expected: {label: label, confidence: confidence}
classifier:
  provider: anthropic
  model: claude-haiku-5-5
  system: Classify the sentiment of a tweet. Say how confident you are, and explain briefly.
  schema:
    type: object
    properties:
      label: {type: string, enum: [positive, negative, neutral]}
      confidence: {type: number, minimum: 0, maximum: 1}
      explanation: {type: string, description: One brief sentence.}
    required: [label, confidence, explanation]
  reject_label: rejected
  input_schema:  # an empty tweet is rejected with no call
    properties:
      text: {type: string, pattern: '\S'}
evaluators:
  field_overrides:
    label: {weight: 0.7}
    confidence: {type: numeric, config: {tolerance: 0.2}, weight: 0.3}
thresholds:
  score: 0.8
  pass_rate: 0.7
  recall: 0.7  # each label, and rejection
