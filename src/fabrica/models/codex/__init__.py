"""The Codex backend behind a ChatGPT subscription."""
