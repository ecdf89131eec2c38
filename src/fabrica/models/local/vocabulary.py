"""A Hugging Face tokenizer in llama.cpp's terms."""

import json
from collections.abc import Mapping
from typing import Any

from gguf import GGUFWriter, TokenType


class Vocabulary:
    """Raises `NotImplementedError` for what it would get wrong."""

    def __init__(self, sources: Mapping[str, str], config: Mapping[str, Any]) -> None:
        self._tokenizer, self._size = json.loads(sources["tokenizer.json"]), config["vocab_size"]
        self._options = json.loads(sources["tokenizer_config.json"])
        self._splitter = _splitter(self._tokenizer)
        template = sources.get("chat_template.jinja") or self._options.get("chat_template")
        if isinstance(template, list):
            template = next((each["template"] for each in template if each["name"] == "default"), None)
        if not template:
            raise NotImplementedError("a model that has no chat template")
        self._template = str(template)

    def write(self, writer: GGUFWriter) -> None:
        model, added = self._tokenizer["model"], self._tokenizer.get("added_tokens") or ()
        tokens = {number: (text, TokenType.NORMAL) for text, number in model["vocab"].items()}
        for each in added:
            tokens[each["id"]] = (each["content"], TokenType.CONTROL if each["special"] else TokenType.USER_DEFINED)
        rows = [tokens.get(number, (f"[PAD{number}]", TokenType.UNUSED)) for number in range(self._size)]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._splitter)
        writer.add_token_list([text for text, _ in rows])
        writer.add_token_types([kind for _, kind in rows])
        writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
        numbers = {text: number for number, (text, _) in tokens.items()}
        for name, add in (("bos_token", writer.add_bos_token_id), ("eos_token", writer.add_eos_token_id)):
            token = self._options.get(name)
            if (text := token["content"] if isinstance(token, dict) else token) in numbers:
                add(numbers[text])
        # The chat template writes it, if the model wants one. Two would confuse the model.
        writer.add_add_bos_token(False)
        writer.add_chat_template(self._template)


def _splitter(tokenizer: Mapping[str, Any]) -> str:
    """llama.cpp's name for how text is cut into words."""
    first = tokenizer.get("pre_tokenizer") or {}
    steps = first.get("pretokenizers") or [first]
    if tokenizer["model"].get("type") == "BPE" and not tokenizer.get("normalizer"):
        match steps:
            case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
                return "smollm"
            case [{"type": "ByteLevel"}]:
                return "gpt-2"
            case [{"type": "Split", "pattern": {"Regex": words}}, {"type": "ByteLevel"}] if (
                r"\p{L}+|\p{N}{1,3}" in words
            ):
                return "llama-bpe"
    raise NotImplementedError("its kind of tokenizer")
