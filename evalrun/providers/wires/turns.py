"""The base of the wires whose body holds a `messages` list of roles and contents."""

import json

from evalrun.core.jsontext import dumps
from evalrun.providers.wires.wire import Message, Wire
from evalrun.records import Json

CACHEABLE = 2048  # characters: about the 512 tokens below which no vendor caches a prompt
# A cache mark needs a text to sit on. Where only the schema is shared, this is that text.
BARE_SYSTEM = Message("system", "Answer in JSON.")
_AFTER_THE_TEXT = b"}]}"


def turn(message: Message) -> Json:
    return {"role": message.role, "content": message.text}


def marked_turn(message: Message, mark: Json) -> Json:
    return {"role": message.role, "content": [{"type": "text", "text": message.text, **mark}]}


class TurnsWire(Wire):
    """`request` must end its `messages` with the `turn` of the last message."""

    fixed_params = ("messages", "model")
    _before_the_text: bytes | None = None

    def is_worth_caching(self, shared: list[Message]) -> bool:
        """The vendor puts the schema before the messages, so it is part of what all the requests share."""
        return len(dumps([self.answer.schema, *map(turn, shared)])) >= CACHEABLE

    def encode(self, messages: list[Message]) -> bytes:
        """Only the last text differs between requests, so a long prompt before it is encoded once."""
        if self._before_the_text is None:
            body = self.with_params(self.request([*messages[:-1], Message("user", "")]))
            body["messages"] = body.pop("messages")  # moved to the end
            self._before_the_text = json.dumps(body).encode().removesuffix(b'""' + _AFTER_THE_TEXT)
        return self._before_the_text + json.dumps(messages[-1].text).encode() + _AFTER_THE_TEXT
