"""What a model costs. An unknown price is None, never 0."""

import contextlib
import json
import time
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evalrun.config.settings import ModelSettings
from evalrun.core.files import home, home_file, write_atomic
from evalrun.core.jsontext import digest
from evalrun.core.usercode import in_thread
from evalrun.records import Price

Tiers = list[list[tuple[int, float]]]


def configured(settings: ModelSettings) -> Price | None:
    if (price := settings.price) is None:
        return None
    # Anthropic's usual terms for its prompt cache. Elsewhere a discount is unknown, so none is assumed.
    read, write = (0.1, 1.25) if settings.provider == "anthropic" else (1, 1)
    return Price(
        [[(0, rate)] for rate in (price.input, price.output, price.input * read, price.input * write)]
    )


def look_up(settings: ModelSettings, url: str) -> Future[Price | None]:
    """Starts in the background, since importing the price list takes longer than a small run."""
    return in_thread(
        lambda: configured(settings) or _remembered(settings.provider, settings.model or "", url)
    )


def _remembered(provider: str, model: str, url: str) -> Price | None:
    # Prices change with the package, and on dates that it knows.
    spec = find_spec("genai_prices")
    stamp = [Path(spec.origin).stat().st_mtime if spec and spec.origin else None, time.strftime("%F")]
    name = ("prices", f"{digest([provider, model, url])}.json")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        known = json.loads(home().joinpath(*name).read_bytes())
        if known["stamp"] == stamp:
            return Price(known["tiers"]) if known["tiers"] else None
    tiers = _listed(provider, model, url)
    with contextlib.suppress(OSError):
        write_atomic(home_file(*name), [json.dumps({"stamp": stamp, "tiers": tiers})])
    return Price(tiers) if tiers else None


def _listed(provider: str, model: str, url: str) -> Tiers | None:
    from genai_prices import Usage, calc_price

    # An address that the list does not know may be a gateway to the vendor whose format it speaks.
    sellers: list[dict[str, Any]] = [{"provider_api_url": url}, {"provider_id": provider}]
    for seller in sellers:
        with contextlib.suppress(LookupError):
            price = calc_price(Usage(input_tokens=1, output_tokens=1), model, **seller).model_price
            rates = [
                getattr(price, f"{kind}_mtok", None)
                for kind in ("input", "output", "cache_read", "cache_write")
            ]
            if rates[0] is not None and rates[1] is not None:
                return [_tiers(rates[0] if rate is None else rate) for rate in rates]
    return None


def _tiers(rate: Any) -> list[tuple[int, float]]:
    steps = [(tier.start, float(tier.price)) for tier in getattr(rate, "tiers", ())]
    return [(0, float(getattr(rate, "base", rate))), *sorted(steps)]
