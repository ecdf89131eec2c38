"""`apply_patch` beside the real Codex CLI, on seeded random patches. PATCH_CASES sets how many."""

import os
import random
import subprocess

from lark import Lark, UnexpectedInput

from fabrica.tools.files.patch_format import GRAMMAR
from tests.support import PROGRAMS, program
from tests.support.workspace import coder, make, patch, tree

LINES = ["a", "b", "c", "a", "", "", "  a", "b  ", "\tc", "x — “y”", 'x - "y"', "def f():", "@@ a", "*** b", "+a", "é"]


def random_file(chance):
    ends = chance.choice([["\n"], ["\n"], ["\r\n"], ["\n", "\r\n"]])
    lines = chance.choices(LINES, k=chance.choice([0, 1, 4, 8, 14]))
    text = "".join(line + chance.choice(ends) for line in lines)
    return lines, text.rstrip("\r\n") if chance.random() < 0.2 else text


def random_chunks(chance, lines):
    start = 0
    for number in range(chance.choice([1, 1, 2, 3])):
        start = min(len(lines), start + chance.randint(0, 3))
        if start and chance.random() < 0.3:
            yield f"@@ {lines[start - 1]}"
        elif number or chance.random() < 0.8:
            yield "@@"
        length = chance.randint(0, 3)
        for line in [*lines[start : start + length], *[""] * (chance.random() < 0.15)]:
            spelled = chance.choices([line, line.strip(), f"{line} ", chance.choice(LINES)], [20, 3, 2, 1])[0]
            yield chance.choice([" ", " ", "-"] if spelled else [" ", "", "-"]) + spelled
            yield from (f"+{each}" for each in chance.choices(LINES, k=chance.choice([0, 0, 1, 2])))
        if not length or chance.random() < 0.3:
            yield f"+{chance.choice(LINES)}"
        start += length
        if chance.random() < (0.4 if start >= len(lines) else 0.02):
            yield "*** End of File"
            return


def random_case(chance):
    files, sections = {}, []
    for name in chance.sample(["f", "dir/g", "h i.txt"], chance.choice([1, 1, 2])):
        lines, files[name] = random_file(chance)
        verb = chance.choices(["Update", "Move", "Add", "Delete"], [10, 2, 2, 1])[0]
        if verb == "Delete":
            sections.append(f"*** Delete File: {name}")
        elif verb == "Add":
            sections += [f"*** Add File: {chance.choice([name, f'new/{name}'])}", *(f"+{each}" for each in lines[:3])]
        else:
            sections += [f"*** Update File: {name}", *[f"*** Move to: moved/{name}"] * (verb == "Move")]
            sections += random_chunks(chance, lines)
    if chance.random() < 0.1:
        sections.insert(chance.randint(0, len(sections)), chance.choice(["", "@@", "junk", "*** End of File", " "]))
    return files, patch(*sections)


def unindented(files):
    return {name: [line.lstrip(b" \t") for line in data.splitlines(keepends=True)] for name, data in files.items()}


def has_other_indentation(files, text):
    """Whether a line that the patch expects is also in a file with another indentation."""
    lines = {line.rstrip() for content in files.values() for line in content.splitlines()}
    expected = {line[1:].rstrip() for line in text.splitlines() if line[:1] in (" ", "-")}
    return any(one != other and one.strip() == other.strip() for one in expected for other in lines)


def test_random_patches_give_the_same_files_as_the_codex_cli():
    program("codex")
    # The npm package's launcher would start Node for every case.
    codex = next(PROGRAMS["codex"].parents[1].glob("@openai/codex-*/vendor/*/*/codex"))
    count = int(os.environ.get("PATCH_CASES", "300"))
    applied = departures = 0
    for seed in range(count):
        files, text = random_case(random.Random(seed))
        make({f"{seed}/{side}/{name}": content for side in ("ours", "theirs") for name, content in files.items()})
        before = tree(f"{seed}/ours")
        command = [codex, "--codex-run-as-apply-patch", text]
        theirs = subprocess.run(command, cwd=f"{seed}/theirs", capture_output=True, check=False)
        ours = coder(f"{seed}/ours")("apply_patch", input=text)
        # In this mode the CLI keeps the sections that came before a bad one. As a tool it writes nothing, as we do.
        expected = before if theirs.returncode else tree(f"{seed}/theirs")
        if (ours.status == "success", tree(f"{seed}/ours")) != (not theirs.returncode, expected):
            # Where a chunk's indentation is not the file's, the CLI writes it as it is. We mend it, or refuse.
            is_refused = "indents these lines in another way" in ours.result_text
            assert is_refused or unindented(tree(f"{seed}/ours")) == unindented(expected), (files, text)
            assert has_other_indentation(files, text), (files, text)
            departures += 1
        applied += not theirs.returncode
    assert count / 2 < applied < count and departures < count / 10


def test_the_grammar_takes_patches_and_nothing_else():
    parser = Lark(GRAMMAR)

    def is_taken(text):
        try:
            return bool(parser.parse(text))
        except UnexpectedInput:
            return False

    update = ("*** Update File: a b", "*** Move to: c", "@@ def f():", " x", " ", "-y", "+", "@@", "+z")
    assert is_taken(patch("*** Add File: e", "*** Add File: n", "+1", "*** Delete File: d", *update, "*** End of File"))
    assert not any(map(is_taken, [patch(), patch("*** Add File: n", "1"), patch("*** Update File: a"), "--- a/f"]))
