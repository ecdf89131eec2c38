"""What each model costs on a ChatGPT subscription. The setting `rates` adds to this table and overrides it."""

from fabrica.core.usage import Rate

# Credits for a million tokens, as OpenAI's price page gave them in November 2026.
RATES = {
    "gpt-6-astra": Rate(input=250, cached=25, output=1250),
    "gpt-6.2-astra": Rate(input=200, cached=10, output=1000),
    "gpt-6.2-sol": Rate(input=50, cached=2.5, output=250),
    "gpt-6.1-sol": Rate(input=50, cached=2.5, output=250),
    "gpt-6.1-terra": Rate(input=25, cached=1.25, output=125),
    "gpt-6-luna": Rate(input=2.5, cached=0.25, output=12.5),
}
