"""From an example to a prediction."""

from typing import Protocol

from evalrun.records import Example, Prediction


class Provider(Protocol):
    async def predict(self, example: Example, repeat: int) -> Prediction:
        """A failure of this example is in the prediction; one that ends the run raises `Halt`."""
        ...
