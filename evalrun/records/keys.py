"""The names of measures. This is the only module that builds such a name or takes one apart."""

from typing import NamedTuple


class MeasureKey(NamedTuple):
    """A measure's name, split into its family and an optional member.

    `accuracy` has only a family. `recall.billing` is the member `billing` of the family `recall`.
    """

    family: str
    member: str | None = None

    @classmethod
    def parse(cls, name: str) -> "MeasureKey":
        """Split a measure's name at its first dot."""
        family, dot, member = name.partition(".")
        return cls(family, member if dot else None)

    @property
    def name(self) -> str:
        """The full name, as configs, reports and run files write it."""
        if self.member is None:
            return self.family
        return f"{self.family}.{self.member}"

    def with_member(self, member: str | None) -> "MeasureKey":
        """Return the key of a member of this family."""
        return MeasureKey(self.family, member)


# The family of the slice measures. It is here because the dataset reader names each row's slices, and cannot
# import the measures.
SLICES = MeasureKey("slice")
# The family of the labels' true shares, which only `evalrun audit` estimates.
SHARES = MeasureKey("share")
# The member for the share of examples that pass a custom metric, as in `dishes.pass_rate`.
PASS_RATE = "pass_rate"
