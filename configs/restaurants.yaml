name: restaurant-extraction
dataset:
  path: ../datasets/restaurants.jsonl
  id: id
  expected: expected
classifier:
  provider: anthropic
  model: claude-haiku-5-5
  system: >-
    Extract the facts of a restaurant review. List only what the writer's party ordered, with the price
    of one. Give the rating out of five. Use null for what the review does not say.
  schema:
    type: object
    properties:
      restaurant: {type: string}
      address:
        type: object
        properties:
          street: {type: [string, "null"]}
          city: {type: [string, "null"]}
        required: [street, city]
      items:
        type: array
        items:
          type: object
          properties:
            name: {type: string}
            price: {type: [number, "null"]}
          required: [name, price]
      rating: {type: [number, "null"], minimum: 1, maximum: 5}
      tags:
        type: array
        items: {type: string, enum: [vegetarian, outdoor_seating, takeaway, family_friendly, noisy]}
    required: [restaurant, address, items, rating, tags]
evaluators:
  default: {type: exact, config: {case_sensitive: false}}
  field_overrides:
    address.street: {type: levenshtein, pass_at: 0.9}
    items.name: {type: levenshtein, config: {case_sensitive: false}, pass_at: 0.8}
    items.price: {type: numeric, config: {tolerance: 0.01}}
    rating: {class: evaluators.py:RatingEvaluator, config: {tolerance: 0.5}, weight: 2, pass_at: 0.7}
thresholds:
  score: 0.85
  field.rating: 0.8
