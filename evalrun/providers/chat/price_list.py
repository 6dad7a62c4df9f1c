"""Model prices, from the config or from the genai-prices package. An unknown price is None, never 0."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from evalrun.core.errors import listing
from evalrun.providers.wires.model_options import PriceSettings
from evalrun.providers.wires.wire import Wire
from evalrun.records import Price
from evalrun.records.prices import Tiers

_KINDS = ("input", "output", "cache_read", "cache_write")
# The price of each service tier as a multiple of the standard price, for a model that lists no tiers.
USUAL_SERVICE_TIERS = {"flex": 0.5, "priority": 2.0, "fast": 2.0, "ultrafast": 3.0}
# A server could name a different model in every reply. Names beyond this many get no price.
MAX_LOOKUPS = 20
MAX_REMEMBERED = 1000


class ModelPrices:
    """Looks up the token prices at which one configured model's replies are billed.

    A gateway or a deployment may answer with a different model, so each reply is priced by the model that it
    names. A price in the config applies to every reply, and the price list is then never imported.
    """

    def __init__(self, wire: Wire, server: str) -> None:
        self._vendor = wire.name
        self._requested = wire.options.model
        self._server = server
        self.configured = configured_price(wire.options.price, type(wire))
        self._listed: dict[str, Price | None] = {}  # by the name that was looked up
        self._prices: dict[str | None, Price | None] = {}  # by the name in a reply

    def price_of(self, model: str | None) -> Price | None:
        """Return the price of a reply that names `model`, or None if that price is unknown.

        Pass None for the price of the requested model, which also applies to a reply that names no model.
        """
        if model in self._prices:
            return self._prices[model]
        price = self.configured or self._look_up(model)
        if len(self._prices) < MAX_REMEMBERED:
            self._prices[model] = price
        return price

    def _look_up(self, model: str | None) -> Price | None:
        names = self._names_for(model)
        for name in names:
            if name not in self._listed and len(self._listed) < MAX_LOOKUPS:
                self._listed[name] = listed_price(self._vendor, name, self._server)
        return next(filter(None, map(self._listed.get, names)), None)

    def _names_for(self, model: str | None) -> list[str]:
        """Return the model names to try in the price list, best first, for a reply that names `model`."""
        requested = self._requested
        if model is None or model == requested:
            return [requested]
        if _is_longer_name_of(requested, model):  # The longer name may include a region with its own price.
            return [requested, model]
        return [model, requested] if _is_longer_name_of(model, requested) else [model]

    def notes(self) -> Iterator[str]:
        """Yield a note if replies named a model with a different price, or with no known price."""
        usual = self.price_of(None)
        others = {model: price for model, price in self._prices.items() if model and price != usual}
        if priced := sorted(model for model, price in others.items() if price):
            yield f"Replies to '{self._requested}' are priced as {listing(priced, 3)}, which they name."
        if unpriced := sorted(model for model, price in others.items() if not price):
            yield (
                f"Replies to '{self._requested}' name {listing(unpriced, 3)}, which has no listed price, so "
                "their cost is unknown. Set `price` beside `model`."
            )


def _is_longer_name_of(long: str, short: str) -> bool:
    """Return whether `long` only adds a seller, region, date or version to the model name `short`.

    An example is us.anthropic.NAME-v1:0 for NAME.
    """
    return re.fullmatch(rf"(.*[./])?{re.escape(short)}([-@]\d{{4}}[\d-]*)?(-v\d+)?(:.*)?", long) is not None


def configured_price(settings: PriceSettings | None, wire: type[Wire]) -> Price | None:
    """Convert the config's `price` to a `Price`, or return None if the config sets none.

    The config gives only the input and output rates. The rates for reading and writing the prompt cache are
    taken to be the vendor's usual multiples of the input rate.
    """
    if settings is None:
        return None
    cache_read = settings.input * wire.cache_read_rate
    cache_write = settings.input * wire.cache_write_rate
    rates = (settings.input, settings.output, cache_read, cache_write)
    return Price([[(0, rate)] for rate in rates], USUAL_SERVICE_TIERS)


def listed_price(vendor: str, model: str, url: str) -> Price | None:
    """Look up a model's price in the list bundled with genai-prices. Nothing is fetched from the network."""
    from genai_prices.data_snapshot import get_snapshot

    # Try the server's address first. An unknown address may be a gateway to the vendor, so try that next.
    for seller_id, seller_url in ((None, url), (vendor, None)):
        try:
            _, info = get_snapshot().find_provider_model(model, None, seller_id, seller_url)
        except LookupError:
            continue
        standard = _rates(info, {})
        if standard:
            return Price(standard, _service_tiers(info, standard))
    return None


def _rates(info: Any, context: dict[str, str]) -> list[Tiers]:
    """Return a model's rates for each kind of token, or an empty list if it is not priced by the token."""
    price = info.get_prices(datetime.now(UTC), context)
    rates = {kind: getattr(price, f"{kind}_mtok", None) for kind in _KINDS}
    if rates["input"] is None or rates["output"] is None:
        return []
    return [_tiers(rates["input"] if rate is None else rate) for rate in rates.values()]


def _service_tiers(info: Any, standard: list[Tiers]) -> dict[str, float]:
    """Return each service tier's price as a multiple of the standard price.

    If the multiple differs between kinds of token, the highest is used.
    """
    multiples = {}
    for variant in info.price_variants or ():
        name = variant.when.get("service_tier") or variant.when.get("speed")
        if name:
            pairs = zip(_rates(info, dict(variant.when)), standard, strict=True)
            ratios = [tier_rate[0][1] / usual[0][1] for tier_rate, usual in pairs if usual[0][1]]
            multiples[name] = round(max(ratios, default=1.0), 6)
    return multiples or USUAL_SERVICE_TIERS


def _tiers(rate: Any) -> Tiers:
    """Convert a genai-prices rate, which may be tiered, to (starting token count, rate) pairs."""
    steps = [(tier.start, float(tier.price)) for tier in getattr(rate, "tiers", ())]
    return [(0, float(getattr(rate, "base", rate))), *sorted(steps)]
