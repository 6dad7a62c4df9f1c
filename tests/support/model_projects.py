"""Projects whose schema is the Pydantic model `Ticket`, in `models.py`."""

from support.project import rows

IMPORTS = """
import dataclasses, datetime, enum, sys
from decimal import Decimal
from typing import *
from pydantic import *
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict
"""
TICKET = """
class Ticket(BaseModel):
    label: Literal["a", "b"]
"""
ALIASED = """
class Address(BaseModel):
    post_code: str = Field(validation_alias="zip", serialization_alias="postal")

class Ticket(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    ticket_type: Literal["a", "b"]
    home_address: Address
"""
SCHEMA = {"schema": "models.py:Ticket"}


def with_validator(body, model=TICKET):
    """Return the source of a model with a validator of the whole instance, which runs `body`."""
    lines = ['@model_validator(mode="after")', "def check(self):", f"    {body}", "    return self"]
    return model + "".join(f"\n    {line}" for line in lines) + "\n"


def set_up(project, source, data=None, provider="openai", classifier=(), **sections):
    project.write("models.py", IMPORTS + source)
    return project.setup(data or rows(4), provider, classifier=SCHEMA | dict(classifier), **sections)


def outputs(outcome):
    return [example["output"] for example in outcome.data["examples"]]
