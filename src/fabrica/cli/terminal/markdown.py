"""Markdown turned into terminal lines while it is still being written."""

import re
import sys
from collections.abc import Iterable
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, ListItem, Markdown, TableElement
from rich.segment import Segment, Segments
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from fabrica.cli.terminal.screen import size
from fabrica.core.text import printable

# Rich would swallow HTML, and with it `List<String>`. A link's definition may come after the link has been printed.
# It would also move an image out of its sentence and drop the address, and print an autolink's address twice.
_PARSER = MarkdownIt("js-default").disable(["reference", "image", "autolink"])
_BARE_JSON = re.compile(r'[\[{]\s*(["{]|$)')
_CODE_MARK = "\0"  # stands for a code block during layout; no cleaned text holds it
_THEME = Theme({"markdown.code": "cyan"})  # Rich's own assumes a dark background


class MarkdownStream:
    """A block or list item is settled once the next has begun, and is not looked at again. Code settles by the line."""

    def __init__(self) -> None:
        self.has_settled = False
        self._pieces: list[str] = []
        self._code_lines_settled = 0  # of the first block in `_pieces`
        self._ends_in_list = False  # the last settled block is a list item
        self._console = Console(theme=_THEME)

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def take(self, *, final: bool = False) -> tuple[list[str], list[str]]:
        """The lines that have settled since the last call, and those that may still change."""
        self._console.width = size(sys.stdout).columns
        lines = "".join(self._pieces).replace("\r", "").split("\n")
        if final:
            self._pieces = []
            return self._settle(_blocks(lines)), []
        *done, last = _blocks(lines[:-1]) or [[]]  # half a line can look like the start of a block that it is not
        settled = self._settle(done)
        lines = lines[last[0].map[0] if last and last[0].map else 0 :]
        self._pieces = ["\n".join(lines)]
        draft = self._unsettled(_blocks(lines))
        if last and last[0].type == "fence":
            complete = last[0].content.rstrip().count("\n") + bool(last[0].content.strip())
            if fresh := complete - self._code_lines_settled:
                fresh += self.has_settled and not self._code_lines_settled  # the blank line above
                settled += draft[:fresh]
                draft = draft[fresh:]
                self._code_lines_settled = complete
                self.has_settled = True
        return settled, draft

    def _settle(self, blocks: list[list[Token]]) -> list[str]:
        lines = self._unsettled(blocks)
        if blocks:
            self._code_lines_settled = 0
            self.has_settled |= bool(lines)
            self._ends_in_list = _is_item(blocks[-1])
        return lines

    def _unsettled(self, blocks: list[list[Token]]) -> list[str]:
        lines: list[str] = []
        for at, block in enumerate(blocks):
            skipped = 0 if at else self._code_lines_settled
            drawn = self._code(block[0], skipped) if block[0].type == "fence" else self._prose(block)
            same_list = _is_item(block) and (_is_item(blocks[at - 1]) if at else self._ends_in_list)
            if drawn and (lines or self.has_settled) and not (same_list or skipped):
                lines.append("")
            lines += drawn
        return lines

    def _code(self, fence: Token, skipped: int = 0) -> list[str]:
        """Left for the terminal to wrap, so that it can be copied."""
        language = fence.info.strip().partition(" ")[0] or "text"
        code = Syntax("", language, theme="ansi_dark", tab_size=0).highlight(fence.content.rstrip())
        code.rstrip()
        if skipped:
            code = code[len("\n".join(code.plain.split("\n")[:skipped])) :]  # from the end of the last settled line
        lines = code.split(allow_blank=True)[bool(skipped) :] if code else []
        return [self._line(line.render(self._console)) for line in lines]

    def _prose(self, block: list[Token]) -> list[str]:
        source = block[0].meta["source"]
        if block[0].tag == "p" and _BARE_JSON.match(source[0]):  # it would lose its indentation and backslashes
            return list(source)
        markdown = _Markdown("", hyperlinks=False)
        markdown.parsed = block
        drawn = self._console.render_lines(markdown, pad=False)
        # Deep nesting, too many columns or a stray `|` would lose text. Then it is shown as it was written.
        if 2 * max(token.level for token in block) > self._console.width - 10 or (
            block[0].tag == "table" and _letters(each.text for line in drawn for each in line) < _letters(source)
        ):
            return list(source)
        lines: list[str] = []
        code_blocks = (token for token in block if token.type in ("fence", "code_block"))
        for segments in drawn:
            if any(_CODE_MARK in each.text for each in segments):
                lines += filter(None, [self._line(segments)])  # a bullet, if the item starts with code
                lines += self._code(next(code_blocks))
            else:
                lines.append(self._line(segments))
        visible = [at for at, line in enumerate(lines) if line]
        return lines[visible[0] : visible[-1] + 1] if visible else []

    def _line(self, segments: Iterable[Segment]) -> str:
        """Cleaned here too, after parsing: an entity such as `&#x202e;` has only now become a character."""
        line = Text.assemble(*((printable(each.text), each.style or "") for each in segments))
        line.rstrip()  # padding would wrap when the window narrows
        with self._console.capture() as capture:
            self._console.print(Segments(line.render(self._console)), soft_wrap=True)  # as Text, it would lose its tabs
        return capture.get()


def _blocks(lines: list[str]) -> list[list[Token]]:
    """The tokens of each top-level block. Each item of a list becomes a list of its own."""
    blocks: list[list[Token]] = []
    lines = printable("\n".join(lines)).split("\n")
    for token in _PARSER.parse("\n".join(lines) + "\n"):
        if token.level == 0 and token.nesting >= 0:
            blocks.append([])
        elif token.level == 1 and token.type == "list_item_open" and len(blocks[-1]) > 1:
            opening = blocks[-1][0]
            blocks[-1].append(opening.copy(type=opening.type.replace("open", "close"), nesting=-1))
            blocks.append([opening.copy(map=token.map, attrs={"start": int(token.info or 1)})])
        blocks[-1].append(token)
        for child in token.children or ():
            if child.type == "softbreak":  # a model does not wrap its lines, so it means every break
                child.type = "hardbreak"
    for block in blocks:
        start, end = block[_is_item(block)].map or (0, 0)
        block[0].meta = {"source": lines[start:end]}
    return blocks


def _letters(texts: Iterable[str]) -> int:
    return sum(character.isalnum() for text in texts for character in text)


def _is_item(block: list[Token]) -> bool:
    return block[0].tag in ("ul", "ol")


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(_CODE_MARK)
        yield Segment.line()


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Item(ListItem):
    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        return super().render_number(console, options, number, number)  # the last one may not be written yet


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # by default a long path or number is cut short
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, Any]] = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "list_item_open": _Item,
        "table_open": _Table,
    }
