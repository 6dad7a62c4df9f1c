"""What a model costs. An unknown price is None, never 0."""

import contextlib
import json
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evalrun.core.files import home, home_file, write_atomic
from evalrun.core.jsontext import digest
from evalrun.providers.model_options import PriceSettings
from evalrun.providers.wires.wire import Wire
from evalrun.records import Price
from evalrun.records.prices import Tiers


def configured(settings: PriceSettings | None, wire: type[Wire]) -> Price | None:
    if settings is None:
        return None
    cache_read = settings.input * wire.cache_read_rate
    cache_write = settings.input * wire.cache_write_rate
    return Price([[(0, rate)] for rate in (settings.input, settings.output, cache_read, cache_write)])


def listed(vendor: str, model: str, url: str) -> Price | None:
    """The price in genai-prices. It is remembered, since importing that takes longer than a small run."""
    parts = ("prices", f"{digest([vendor, model, url])}.json")
    stamp = _stamp()
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        remembered = json.loads(home().joinpath(*parts).read_bytes())
        if remembered["stamp"] == stamp:
            return _price(remembered["tiers"])
    tiers = _look_up(vendor, model, url)
    with contextlib.suppress(OSError):
        write_atomic(home_file(*parts), [json.dumps({"stamp": stamp, "tiers": tiers})])
    return _price(tiers)


def _stamp() -> list[Any]:
    """Prices change with the package, and on dates that it knows."""
    spec = find_spec("genai_prices")
    installed = Path(spec.origin).stat().st_mtime if spec and spec.origin else None
    return [installed, time.strftime("%F")]


def _price(kinds: list[Tiers] | None) -> Price | None:
    if not kinds:
        return None
    return Price([[(start, rate) for start, rate in tiers] for tiers in kinds])


def _look_up(vendor: str, model: str, url: str) -> list[Tiers] | None:
    from genai_prices import Usage, calc_price

    # An address that the list does not know may be a gateway to the vendor whose format it speaks.
    sellers: list[dict[str, Any]] = [{"provider_api_url": url}, {"provider_id": vendor}]
    for seller in sellers:
        try:
            price = calc_price(Usage(input_tokens=1, output_tokens=1), model, **seller).model_price
        except LookupError:
            continue
        kinds = ("input", "output", "cache_read", "cache_write")
        rates = {kind: getattr(price, f"{kind}_mtok", None) for kind in kinds}
        if rates["input"] is not None and rates["output"] is not None:
            return [_tiers(rates["input"] if rate is None else rate) for rate in rates.values()]
    return None


def _tiers(rate: Any) -> Tiers:
    """genai-prices gives either one number, or a base rate with tiers."""
    steps = [(tier.start, float(tier.price)) for tier in getattr(rate, "tiers", ())]
    return [(0, float(getattr(rate, "base", rate))), *sorted(steps)]
