name: agent-routing
dataset:
  path: ../datasets/agent.jsonl
  id: id
  input: history
  expected: expected  # {tool, arguments}
classifier:
  provider: anthropic
  model: claude-haiku-5-5
  system: You are a home-goods shop's assistant. If you lack an order's number, ask for it.
  messages: history
  tools:
    - name: track_order
      description: Says where an order is.
      schema:
        properties:
          order: {type: integer}
        required: [order]
    - name: refund_order
      description: Pays an order back. Use it only when the customer asks for that.
      schema:
        properties:
          order: {type: integer}
          reason: {type: string, enum: [damaged, late, wrong_item]}
        required: [order, reason]
    - name: find_store
      description: Lists the shop's branches in a city.
      schema:
        properties:
          city: {type: string}
        required: [city]
    - name: hand_over
      description: Passes the chat to a person. Use it on request, and for fraud, safety or legal matters.
thresholds:
  accuracy: 0.85  # the right tool
  recall: 0.5
  pass_rate: 0.8  # the right tool, with the right arguments
