"""A team's knowledge files: in the instructions while they are small, behind a search tool once they are not."""

import heapq
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fabrica.core.errors import InputError
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.documents import shown
from fabrica.fabric.errors import ManifestError
from fabrica.system.exclusions import settings_for
from fabrica.system.files import decode_text, read_bytes
from fabrica.system.masking import Masker
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings

SUFFIXES = (".md", ".txt", ".py", ".ts", ".tsx")
MAX_FILES = 10_000
MAX_BYTES = 32 * 2**20
MAX_INLINE_CHARS = 40_000
_PASSAGE = re.compile(r"(?s).{1,2000}\Z|.{1000,2000}\n|.{1,2000}")
_HITS = 6
_MAX_WORDS = 24


def read_knowledge(paths: Sequence[Path], config_dir: Path | None, settings: Settings) -> dict[str, str]:
    """Each file's name and text, after the secret filter."""
    files: dict[Path, tuple[str, Path, Masker]] = {}
    size = 0
    for top in map(Path.absolute, paths):
        if not top.exists():
            raise ManifestError(f"The knowledge folder {top} does not exist.")
        boundary = config_dir or (top if top.is_dir() else top.parent)
        secret_files = SecretFiles(boundary, settings_for(boundary, settings))
        masker = Masker(secret_files)
        if next(_files(top, boundary), None) is None:  # as with a folder of PDFs or spreadsheets
            message = f"The knowledge folder {shown(top)} adds nothing. Only these are read: {', '.join(SUFFIXES)}."
            logging.getLogger("fabrica").warning("%s", message)
        for path, real in _files(top, boundary):
            if real in files or path in secret_files or real in secret_files:
                continue
            files[real] = os.path.relpath(path, config_dir or top.parent), path, masker
            size += real.stat().st_size
            if size > MAX_BYTES or len(files) > MAX_FILES:
                limits = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                raise ManifestError(f"The knowledge in {shown(top)} is over the limit of {limits}. Keep less there.")
    texts = {}
    for real, (name, path, masker) in files.items():
        try:
            text = decode_text(read_bytes(real, max_bytes=MAX_BYTES), shown(path))
            texts[name] = masker.mask(real, text)[0].strip()
        except InputError as error:
            logging.getLogger("fabrica").warning("Left out of the knowledge: %s", error)
    return texts


def offer_knowledge(texts: Mapping[str, str]) -> tuple[str, list[RegisteredTool]]:
    """Text for the instructions, and tools."""
    if sum(len(name) + len(text) for name, text in texts.items()) <= MAX_INLINE_CHARS:
        return "\n\n".join(_quoted(name, text) for name, text in texts.items()), []
    from fabrica.tools.functions import function_tool

    passages = [_quoted(name, passage.strip()) for name, text in texts.items() for passage in _PASSAGE.findall(text)]
    folded = [passage.casefold() for passage in passages]

    def search_knowledge(query: str) -> str:
        """Find passages in the team's knowledge files. Give a few keywords, with spaces between them."""
        scores: dict[int, float] = {}
        for word in list(dict.fromkeys(re.findall(r"\w+", query.casefold())))[:_MAX_WORDS]:
            counts = {at: count for at, text in enumerate(folded) if (count := text.count(word))}
            for at, count in counts.items():  # a rare word counts for most, and repeats for little
                scores[at] = scores.get(at, 0) + math.log(1 + len(folded) / len(counts)) * count / (count + 1)
        best = heapq.nlargest(_HITS, scores, key=scores.__getitem__)
        return "\n\n".join(passages[at] for at in best) or "Nothing matches. Try other words."

    notice = f"The team has {len(texts):,} knowledge files. Look things up in them with search_knowledge."
    return notice, [function_tool(search_knowledge)]


def _quoted(name: str, text: str) -> str:
    return f'<knowledge file="{name}">\n{text}\n</knowledge>'


def _files(top: Path, boundary: Path) -> Iterator[tuple[Path, Path]]:
    """Each file as it is named and as it really is. Links are followed, once, while they stay inside `boundary`."""
    limit, seen, waiting = os.path.realpath(boundary), set[Path](), [top]
    while waiting:
        path = waiting.pop()
        is_folder = os.path.isdir(path)
        if not is_folder and not (os.path.isfile(path) and (path == top or path.suffix.lower() in SUFFIXES)):
            continue
        if not (real := Path(os.path.realpath(path))).is_relative_to(limit):
            raise ManifestError(f"{shown(path)} is a link out of {shown(boundary)}. Copy the file there instead.")
        if not is_folder:
            yield path, real
        elif real not in seen:
            seen.add(real)
            waiting += sorted((each for each in path.iterdir() if not each.name.startswith(".")), reverse=True)
