"""Stand-ins for a classifier that a better prompt helps, and for the model that writes that prompt."""

import hashlib
import json

from support.parts import text_of

WRITER = {"writer": {"provider": "openai", "model": "writer", "price": {"input": 1, "output": 10}}}
SPLIT = {"split_column": "split"}
REWRITING = ("--with", "writer", "--keep", "examples")


def split_rows(dev=60, held=40, labels=("a", "b")):
    """Each text starts with its label. Only a holdout row's has the word `secret`."""
    return [
        {
            "id": str(index),
            "text": f"{labels[index % len(labels)]} {'row' if index < dev else 'secret'} {index}",
            "label": labels[index % len(labels)],
            "split": "dev" if index < dev else "holdout",
        }
        for index in range(dev + held)
    ]


def set_up(project, data=None, provider="openai", *, dataset=(), variants=WRITER, **sections):
    dataset = SPLIT | dict(dataset)
    return project.setup(data or split_rows(), provider, dataset=dataset, variants=variants, **sections)


def serve(api, classify, rewrite=None):
    """`rewrite` is given the message that the writer was sent, and returns a text or a raw reply."""

    def answer(call):
        if call.body["model"] != "writer":
            return classify(call)
        written = rewrite(json.loads(call.text))
        return {"text": written} if isinstance(written, str) else written

    api.answer = answer


def instructions(call):
    """All of a request but the row that it asks about."""
    return json.dumps({**call.body, "messages": [text_of(turn) for turn in call.turns[:-1]]})


def chance(*seeds):
    """From 0 to 1, and the same for the same seeds."""
    return int(hashlib.sha256(repr(seeds).encode()).hexdigest()[:8], 16) / 16**8


def right_with(word, otherwise=0.5):
    """A classifier of `a` and `b` that is always right once its instructions hold the word."""

    def classify(call):
        label = call.text[0]
        is_right = word in instructions(call) or chance(call.text) < otherwise
        return label if is_right else {"a": "b", "b": "a"}[label]

    return classify


def to_the_writer(api):
    return [json.loads(call.text) for call in api.calls if call.body["model"] == "writer"]
