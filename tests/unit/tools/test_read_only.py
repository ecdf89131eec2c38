import random
import subprocess

import pytest

from fabrica.tools.shell.read_only import is_read_only
from tests.support.workspace import commit_all, make, tree


@pytest.mark.parametrize(
    "line",
    [
        *("git log | head", "ls", "rg -n 'def (a|b)' src 2>/dev/null | sort -u | head -20", "cd src && ls -la; pwd"),
        *('grep -rn "a\\|b$" .', "sed -n '10,20p' a.py", "git --no-pager -C sub diff HEAD~1 -- '*.py' 2>&1"),
        *("git branch -a", "git stash list", "find . \\( -name '*.py' -o -name é \\) | wc -l", "cat a\ncat b\n"),
    ],
)
def test_plainly_read_only(line):
    assert is_read_only(line)


@pytest.mark.parametrize(
    "line",
    [
        *(
            "",
            ";",
            "ls > a",
            "ls >/dev/nullx",
            "ls $(rm a)",
            'echo "`rm a`"',
            "ls & rm a",
            "ls &",
            "cat <(rm a)",
            "./ls",
        ),
        *("A=1 ls", "ls; rm a", "ls\nrm a", "ls # '\nrm a\n'", "sed -i s/a/b/ a", "sed -n 'w b' a", "sed -n 1p -i a"),
        *("find . -delete", "find . '-exec' rm {} +", "sort -uo a a", "uniq a b", "rg --pre=rm a", "pytest", "cat 'a"),
        *("git branch new", "git stash", "git diff --output=a", "git -c core.pager=rm log", "git grep -Orm a", "git"),
    ],
)
def test_not_plainly_read_only(line):
    assert not is_read_only(line)


def test_what_it_accepts_changes_nothing_in_a_real_shell():
    make({"a": "2\n1\n", "b": "b\n"})
    commit_all()
    subprocess.run(["git", "status"], capture_output=True, check=True)
    programs = ["ls", "cat", "echo", "sort", "uniq", "find .", "sed", "sed -n", "git", "git branch", "git diff", "rm"]
    words = ["a", "b", "new", "-o", "-delete", "-i", "1p", "'w new'", "--output=new", "-fprint", "tag", "stash", "-a"]
    words += [">", ">>", "2>&1", ">/dev/null", "|", ";", "&&", "&", "\n", "'", '"', "\\", "#", "$(rm a)", "`rm a`", "*"]
    generator = random.Random(27)
    accepted = set()
    for _ in range(1500):
        parts = [generator.choice(programs), *generator.choices(words * 2 + programs, k=generator.randrange(1, 6))]
        line = "".join(part + generator.choice([" ", " ", " ", ""]) for part in parts)
        if is_read_only(line):
            accepted.add(line)
    before = tree()
    script = 'for line; do (eval "$line") </dev/null; done'
    env = {"PATH": "/usr/bin:/bin", "GIT_OPTIONAL_LOCKS": "0"}
    subprocess.run(["bash", "-c", script, "bash", *sorted(accepted)], env=env, capture_output=True, timeout=60)
    assert len(accepted) > 100 and tree() == before


def test_the_time_is_linear():
    assert not is_read_only("ls " + "'a'\"b\"\\c " * 10_000 + "'")
