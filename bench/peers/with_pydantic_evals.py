"""The benchmark's job in pydantic-evals. Arguments: base URL, calls in flight."""

import csv
import sys
from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected


class Answer(BaseModel):
    label: Literal["positive", "negative", "mixed"]


model = OpenAIChatModel("gpt-6-luna", provider=OpenAIProvider(base_url=sys.argv[1], api_key="none"))
agent = Agent(model, output_type=NativeOutput(Answer), instructions="Classify the review.")


async def classify(text):
    return (await agent.run(text)).output.label


with open("data.csv") as file:
    cases = [
        Case(name=row["id"], inputs=row["text"], expected_output=row["label"]) for row in csv.DictReader(file)
    ]
dataset = Dataset(name="bench", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(classify, max_concurrency=int(sys.argv[2]), progress=False)
assert not report.failures
assert report.averages().assertions == 0.9
