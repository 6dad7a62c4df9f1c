"""Pydantic models of many shapes, each with a `label` of `a` or `b`, to compare with the vendors' SDKs."""

import dataclasses
import datetime
import enum
import uuid
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, HttpUrl, RootModel
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

T = TypeVar("T")


class Plain(BaseModel):
    label: Literal["a", "b"]


class Described(BaseModel):
    """A support ticket.

    Its second paragraph has "quotes" and an é.
    """

    label: Literal["a", "b"] = Field(description="a: billing\nb: a bug", title="Queue", examples=["a"])
    reason: str = Field(description="Why.")


class Level(enum.IntEnum):
    """How urgent it is."""

    LOW = 1
    HIGH = 2


class Mood(enum.Enum):
    CALM = "calm"
    ANGRY = "angry"


class Only(enum.StrEnum):
    ONE = "one"


class Enums(Plain):
    level: Level
    mood: Mood = Field(description="A reference with a description.")
    usual: Mood = Mood.CALM
    maybe: Mood | None = None
    only: Only
    kind: Literal["ticket"]
    mixed: Literal["x", 1, None]


class Address(BaseModel):
    """Where to."""

    city: str
    level: Level = Field(description="Of this address.")
    zip: str | None = None


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0


class Span(TypedDict):
    start: int


class Nested(Plain):
    home: Address
    work: Address = Field(description="Overrides the docstring.")
    others: list[Address]
    point: Point
    span: Span | None


class Defaults(Plain):
    count: int = 3
    note: str | None = None
    text: str | None = "none"
    tags: list[str] = Field(default_factory=list)
    flags: list[bool] = [True]
    home: Address = Address(city="Oslo", level=Level.LOW)


class Constrained(Plain):
    confidence: float = Field(ge=0, le=1, description="How sure.")
    code: str = Field(pattern=r"^\p{L}+$", min_length=2, max_length=5)
    one: list[int] = Field(min_length=1)
    few: list[Annotated[int, Field(gt=0, multiple_of=2)]] = Field(min_length=2, max_length=4)
    url: HttpUrl
    secret: bytes


class Collections(Plain):
    moods: set[Mood]
    grid: list[list[float]]
    pair: tuple[str, int]
    many: tuple[int, ...]


class Dates(Plain):
    day: datetime.date
    at: datetime.datetime | None
    time: datetime.time
    took: datetime.timedelta
    id: uuid.UUID
    price: Decimal = Field(decimal_places=2)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Wild(BaseModel):
    kind: Literal["fox", "wolf"]


class Unions(Plain):
    either: int | str
    plain: Cat | Dog
    tagged: Cat | Dog = Field(discriminator="kind")
    listed: list[Annotated[Cat | Dog, Field(discriminator="kind")]]


class SeveralTags(Plain):
    animal: Cat | Wild = Field(discriminator="kind")


class TagsAndTuple(Unions):
    pair: tuple[str, int]


class Aliased(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    queue: Literal["a", "b"] = Field(alias="label")
    order_id: str
    sent_in: int = Field(validation_alias="in", serialization_alias="out")
    chosen: int = Field(validation_alias=AliasChoices("first", "second"))


class Open(Plain):
    model_config = ConfigDict(extra="allow")

    counts: dict[str, int]
    by_name: dict[str, Address]


class Node(BaseModel):
    children: list["Node"]


class WithTree(Plain):
    tree: Node = Field(description="A described reference to a recursive model.")


class Recursive(Plain):
    """A thread."""

    parent: "Recursive | None" = Field(None, description="The earlier one.")


class Rooted(RootModel[Described]):
    """A root model."""


class Page(Plain, Generic[T]):
    items: list[T]


class AddressPage(Page[Address]):
    pass


MODELS = [Plain, Described, Enums, Nested, Defaults, Constrained, Collections, Dates, Unions, SeveralTags]
MODELS += [TagsAndTuple, Aliased, Open, WithTree, Recursive, Rooted, AddressPage]
