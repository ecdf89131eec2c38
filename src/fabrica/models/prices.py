"""What tokens would cost on the pay-as-you-go API. A subscription is not billed this way."""

from decimal import Decimal

from fabrica.core.usage import Usage


def estimate_price(model: str, usage: Usage) -> Decimal | None:
    """US dollars, from the table that genai-prices ships. None if it does not know the model."""
    import genai_prices

    # Priced as that many average requests: a sum would wrongly fall into the tier for very long prompts.
    requests = max(1, usage.requests)
    average = genai_prices.Usage(
        input_tokens=usage.input_tokens // requests,
        cache_read_tokens=min(usage.cached_tokens, usage.input_tokens) // requests,
        output_tokens=usage.output_tokens // requests,
    )
    try:
        return genai_prices.calc_price(average, model).total_price * requests
    except LookupError:
        return None
