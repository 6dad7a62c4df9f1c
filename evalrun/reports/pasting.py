"""The lines of config that put a chosen cut-off to work."""

from evalrun.config.overrides import BASE
from evalrun.core.jsontext import dumps
from evalrun.core.yamlwriting import quoted
from evalrun.records import Json, Setup
from evalrun.reports.blocks import Code

NEW_VARIANT = "dear"
# A run records these otherwise than they were written, or not at all.
_NOT_AS_WRITTEN = {"api_key_env", "base_url", "examples", "headers", "input_schema", "url", "version"}


def for_a_hand_off(setup: Setup, cutoff: float) -> Code:
    return _code(setup, [_cutoff(cutoff)], [])


def for_a_cascade(cheap: Setup, dear: Setup, cutoff: float) -> Code:
    if cheap.config.key == dear.config.key and cheap.variant != dear.variant:
        return _code(cheap, [_cutoff(cutoff), f"fallback: {quoted(dear.variant or BASE)}"], [])
    variant = [f"  {NEW_VARIANT}:", *(f"    {line}" for line in _as_a_variant(dear))]
    return _code(cheap, [_cutoff(cutoff), f"fallback: {NEW_VARIANT}"], variant)


def _cutoff(cutoff: float) -> str:
    return f"min_confidence: {cutoff!r}"


def _code(setup: Setup, keys: list[str], new_variant: list[str]) -> Code:
    if setup.variant:
        lines = ["variants:", f"  {quoted(setup.variant)}:", *(f"    {key}" for key in keys)]
    else:
        lines = ["classifier:", *(f"  {key}" for key in keys), *(["variants:"] if new_variant else [])]
    return Code(f"Add to {setup.config.file}:", "\n".join([*lines, *new_variant]), folded=False)


def _as_a_variant(setup: Setup) -> list[str]:
    """The keys of its classifier that the run recorded as they were written, and a comment on the rest."""
    config = setup.config
    recorded: Json = config.settings.classifier | (config.other or {}).get("classifier", {})
    lines = []
    rest = []
    for key in dict.fromkeys(["provider", *config.classifier_keys]):
        name = key.removesuffix("_file")
        if key in ("labels", "schema", "tools", "min_confidence"):  # the cheap run's config has its own
            continue
        if name not in recorded or name in _NOT_AS_WRITTEN or key != name:
            rest.append(key)
        else:
            lines.append(f"{key}: {dumps(recorded[key]['name'] if key == 'function' else recorded[key])}")
    if rest:
        lines.append(f"# and, from {config.file}: {', '.join(rest)}")
    return lines
