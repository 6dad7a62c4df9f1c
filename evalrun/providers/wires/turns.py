"""The base of the wires whose body holds a `messages` list of roles and contents."""

import json

from evalrun.providers.wires.wire import Message, Wire
from evalrun.records import Json

_AFTER_THE_TEXT = b"}]}"


def turn(message: Message) -> Json:
    return {"role": message.role, "content": message.text}


class TurnsWire(Wire):
    """`request` must end its `messages` with the `turn` of the last message."""

    fixed_params = ("messages", "model")
    cache_mark = b'"cache_control"'
    _before_the_text: bytes | None = None

    def encode(self, messages: list[Message]) -> bytes:
        """Only the last text differs between requests, so a long prompt before it is encoded once."""
        if self._before_the_text is None:
            body = self.with_params(self.request([*messages[:-1], Message("user", "")]))
            body["messages"] = body.pop("messages")  # moved to the end
            self._before_the_text = json.dumps(body).encode().removesuffix(b'""' + _AFTER_THE_TEXT)
        return self._before_the_text + json.dumps(messages[-1].text).encode() + _AFTER_THE_TEXT
