"""The benchmark's job in DSPy. Arguments: base URL, calls in flight."""

import csv
import sys
from typing import Literal

import dspy


class Classify(dspy.Signature):
    """Classify the review."""

    text: str = dspy.InputField()
    label: Literal["positive", "negative", "mixed"] = dspy.OutputField()


model = dspy.LM("openai/gpt-6-luna", model_type="chat", api_base=sys.argv[1], api_key="none", cache=False)
dspy.configure(lm=model, adapter=dspy.JSONAdapter(), disable_history=True)
with open("data.csv") as file:
    rows = [
        dspy.Example(text=row["text"], label=row["label"]).with_inputs("text") for row in csv.DictReader(file)
    ]
evaluate = dspy.Evaluate(
    devset=rows, metric=lambda row, answer: row.label == answer.label, num_threads=int(sys.argv[2])
)
assert evaluate(dspy.Predict(Classify)).score == 90
