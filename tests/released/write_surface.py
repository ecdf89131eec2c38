"""Run by `freeze`, with the release installed: it keeps the names, commands and examples that its user docs show."""

import json
import re
import subprocess

from tests.released import surface, tour
from tests.released.write_samples import RELEASE, WORK, cli, isolate, keep_json, new_user

SURFACE = RELEASE / "surface"


SOURCE = WORK / "source"


def public_surface():
    python = {}
    for module, page in surface.reference_pages(SOURCE / "docs/reference").items():
        environment = "venv-crewai" if module.endswith("crewai") else "venv"
        script = f"import json; from tests.released.surface import *; print(json.dumps(python_surface({module!r})))"
        names = json.loads(subprocess.check_output([WORK / environment / "bin/python", "-c", script]))
        python[module] = surface.documented_part(names, page)
    keep_json("python.json", python, SURFACE)
    keep_json("commands.json", surface.command_surface(), SURFACE)

    troubleshooting = (SOURCE / "docs/reference/troubleshooting.md").read_text()
    cells = re.findall(r"(?m)^\| (`.+?`) \| .+\. \| .+\. \|$", troubleshooting)
    keep_json("error-codes.json", sorted(re.findall(r"\w+", " ".join(cells))), SURFACE)

    answers = {stop: {} for stop in tour.STOPS}
    for stop in tour.STOPS:
        with new_user() as backend:
            for command, (exit_code, document) in tour.visit(stop, cli, backend).items():
                keys = sorted(surface.json_keys(document))
                answers[stop][command] = {"exit_code": exit_code, "status": document.get("status"), "keys": keys}
    keep_json("json.json", answers, SURFACE)


def examples():
    """Each page of the user docs, with only its fenced blocks and the headings above them."""
    for page in [*SOURCE.glob("README*.md"), *SOURCE.glob("docs/**/*.md"), *SOURCE.glob("packages/*/README.md")]:
        parts = re.findall(r"(?ms)^(#+ [^\n]*\n(?:\n```.*?^```\n)?|```.*?^```\n)", page.read_text())
        kept = []
        for part, following in zip(parts, [*parts[1:], "#"], strict=False):
            is_signature = part.startswith("#") and (page.name == "api.md" or page.parent.name == "api")
            if "```" in part and not is_signature:
                kept.append(part)
            elif following.startswith("```"):
                kept.append(part.partition("\n")[0] + "\n")
        if kept:
            copy = RELEASE / "examples" / page.relative_to(SOURCE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text("".join(kept))


if __name__ == "__main__":
    isolate()
    public_surface()
    examples()
