"""`fabrica eval` and `evaluate`, with models whose mistakes are known."""

import csv
import json
import re
import shlex
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from fabrica import Agent, InputError
from fabrica.batch import evaluate, run_batch
from fabrica.system import paths
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import code_blocks, run_examples
from tests.support.batches import prompt_of, results
from tests.support.improviser import improvise

SOL, TERRA, LUNA = "gpt-6.2-sol", "gpt-6.1-terra", "gpt-6-luna"
EVAL = ("eval", "in.csv", "-p", "Mood? {text}")


def mood(number):
    return "negative" if number < 200 else "positive"


def number_in(prompt):
    return int(re.search(r"review (\d+)", prompt)[1])


@pytest.fixture(autouse=True)
def reviews(backend):
    """Sorted by label, as files often are."""
    backend.account.models.append(TERRA)
    lines = [f"r{n},review {n},{mood(n)},{n % 5}\n" for n in range(400)]
    Path("in.csv").write_text("id,text,Label,stars\n" + "".join(lines))


@pytest.fixture
def asked(backend):
    """Sol and Terra are always right. Luna is wrong on every third row. Gives the rows that each model got."""
    asked = {SOL: [], TERRA: [], LUNA: []}

    def answer(request):
        number = number_in(prompt_of(request))
        model = request.json["model"]
        asked[model].append(number)
        return Reply("unsure" if model == LUNA and number % 3 == 0 else f" {mood(number).title()}.")

    backend.script(then=answer)
    return asked


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_it_recommends_the_cheapest_that_is_good_enough_and_ends_with_the_command(cli, backend, asked):
    flags = (*EVAL, "--expect", "label", "--tolerance", 10, "--sample", 50, "--instructions", "It's a mood.")
    ran = cli(*flags, "-m", SOL, "-m", LUNA, "--json")
    report = json.loads(ran.stdout)
    sol, luna = report["candidates"]
    assert (ran.exit_code, report["recommended"], luna["verdict"]) == (0, SOL, "worse")
    assert sorted(asked[SOL]) == sorted(asked[LUNA])
    assert min(Counter(map(mood, asked[SOL])).values()) > 15
    assert (sol["accuracy"], luna["accuracy"]) == (1, sum(number % 3 > 0 for number in asked[LUNA]) / 50)
    assert luna["interval"][0] < 2 / 3 < luna["interval"][1]
    assert sol["credits_per_1000"] == pytest.approx(20 * luna["credits_per_1000"], rel=0.1)

    ran = cli(*flags, "-m", f"{TERRA}:low", "-m", SOL, "-m", LUNA)
    assert [len(each) for each in asked.values()] == [50, 50, 50]  # the new one paid only for itself
    assert f"Recommended: {TERRA}:low, the cheapest" in ran.stdout
    _, *command = shlex.split(ran.stdout.splitlines()[-1])
    assert cli(*command).exit_code == 0
    assert sorted(asked[TERRA]) == list(range(400))  # the sampled rows are not paid for again
    request = backend.requests[-1]
    assert (request.json["model"], request.json["reasoning"]["effort"]) == (TERRA, "low")
    assert (request.instructions, table("in-results.csv")[0]["answer"]) == ("It's a mood.", " Negative.")


@pytest.mark.parametrize(
    ("flags", "paid"),
    [
        ((), 10),
        (("--restart",), 30),
        (("--instructions", "Other."), 30),
        (("--reasoning-effort", "high"), 30),
        (("--tools", "read"), 30),
    ],
)
def test_a_batch_reuses_only_the_answers_of_its_own_agent(cli, backend, asked, flags, paid):
    Path("in.csv").write_text("text\n" + "".join(f"review {n % 15}\n" for n in range(30)))  # each row twice
    cli(*EVAL, "-m", SOL, "-m", LUNA, "--sample", 20)
    backend.requests.clear()
    ran = cli("batch", *EVAL[1:], "-m", SOL, "-o", "out.csv", *flags)
    assert (len(backend.requests), "reused from an evaluation" in ran.stderr) == (paid, paid < 30)
    assert [row["answer"] for row in table("out.csv")] == [" Negative."] * 30


async def test_answers_outlast_the_cache_and_serve_a_batch_from_python(asked):
    rows = [f"review {n}" for n in range(10)]
    await evaluate([SOL, LUNA], rows, sample=6)
    shutil.rmtree(paths.cache_dir(), ignore_errors=True)
    report = await run_batch(Agent(model=LUNA), rows)
    assert (report.reused, sorted(asked[LUNA])) == (6, list(range(10)))


def test_the_command_names_the_instructions_file(cli, asked):
    Path("rules.md").write_text("Be fair.")
    ran = cli(*EVAL, "--expect", "label", "-m", SOL, "--sample", 3, "--instructions-file", "rules.md")
    assert "'Mood? {text}' --instructions-file rules.md -m" in ran.stdout


def test_labels_that_match_no_answer_get_a_hint(cli, asked):
    assert "add -o answers.csv" in cli(*EVAL, "--expect", "stars", "-m", SOL, "--sample", 3).stdout


def test_repeated_ids_are_refused_since_they_would_be_drawn_together(cli, backend):
    Path("in.csv").write_text("id,text\n" + "".join(f"shop {n // 20},review {n}\n" for n in range(100)))
    ran = cli(*EVAL, "-m", SOL, "-m", LUNA, "--sample", 10)
    assert ("Make ids unique" in ran.stderr, backend.requests) == (True, [])


def test_a_small_sample_says_how_many_rows_would_tell(cli, asked):
    flags = (*EVAL, "--expect", "label", "-m", SOL, "-m", TERRA, "--tolerance", 10)
    ran = cli(*flags, "--sample", 10)
    assert "too small to tell" in ran.stdout and "No candidate is recommended" in ran.stdout
    needed = int(re.search(r"add --sample (\d+)", ran.stdout)[1])
    assert json.loads(cli(*flags, "--sample", needed, "--json").stdout)["recommended"] == TERRA
    assert len(asked[SOL]) == needed


def test_without_labels_it_is_agreement(cli, asked):
    flags = (*EVAL, "-m", SOL, "-m", LUNA, "--sample", 30)
    ran = cli(*flags, "-o", "side.csv")
    assert f"Agreement with {SOL}" in ran.stdout and "ccuracy" not in ran.output
    assert re.search(f"{SOL} +reference +- ", ran.stdout)
    wrong = sorted(number for number in asked[LUNA] if number % 3 == 0)
    rows = table("side.csv")
    assert [row["id"] for row in rows if row[LUNA] == "unsure"] == [row["id"] for row in rows[: len(wrong)]]
    assert (len(rows), rows[0][f"{LUNA} right"], rows[-1][f"{LUNA} right"]) == (30, "false", "true")
    ran = cli(*flags, "--json", "--min-accuracy", "95%", "-o", "side.jsonl")
    assert (ran.exit_code, json.loads(ran.stdout)["candidates"][1]["agreement"]) == (1, (30 - len(wrong)) / 30)
    assert results("side.jsonl")[0][f"{LUNA} right"] is False


@pytest.mark.parametrize(("least", "status"), [("0.4", 0), ("40", 0), ("0.9", 1), ("90%", 1), ("101", 2), ("nan", 2)])
def test_min_accuracy_gates(cli, asked, least, status):
    assert cli(*EVAL, "--expect", "label", "-m", LUNA, "--sample", 20, "--min-accuracy", least).exit_code == status


def test_a_schema_is_scored_field_by_field(cli, backend):
    def answer(request):
        number = number_in(prompt_of(request))
        return Reply.json({"mood": mood(number), "stars": 3, "why": "free text"})

    backend.script(then=answer)
    flags = (*EVAL, "-m", LUNA, "--sample", 20, "--output-schema", "mood: positive|negative, stars int, why", "--json")
    ran = cli(*flags, "--expect", "label")
    assert ("--expect mood=label" in ran.stderr, backend.requests) == (True, [])
    (luna,) = json.loads(cli(*flags, "--expect", "mood=label", "--expect", "stars").stdout)["candidates"]
    threes = sum(number_in(prompt_of(request)) % 5 == 3 for request in backend.requests) / 20
    assert (luna["fields"], luna["accuracy"]) == ({"mood": 1, "stars": threes}, threes)


def test_a_judge_grades_blind_and_equal_answers_once(cli, backend):
    judged = []

    def answer(request):
        if request.json["model"] != TERRA:
            is_poor = request.json["model"] == LUNA and number_in(prompt_of(request)) % 2
            return Reply("poor" if is_poor else "fine")
        assert "Is kind" in request.instructions and "gpt-" not in prompt_of(request)
        judged.append(json.loads(prompt_of(request)))
        return Reply.json({"reason": "Because.", "passed": judged[-1]["answer"] == "fine"})

    backend.script(then=answer)
    flags = (*EVAL, "-m", SOL, "-m", LUNA, "--judge-model", TERRA, "--sample", 12, "--json", "-o", "side.csv")
    sol, luna = json.loads(cli(*flags, "--judge", "Is kind").stdout)["candidates"]
    poor = sum(each["answer"] == "poor" for each in judged)
    assert (sol["accuracy"], luna["accuracy"], len(judged)) == (1, (12 - poor) / 12, 12 + poor)
    assert poor and table("side.csv")[0][f"{LUNA} note"] == "Because."
    backend.requests.clear()
    cli(*flags, "--judge", "Is kind")
    assert backend.requests == []
    cli(*flags, "--judge", "Is kind and short", "--expect", "label")
    assert {request.json["model"] for request in backend.requests} == {TERRA}
    assert judged[-1]["reference"] in ("positive", "negative")


async def test_a_row_that_the_judge_fails_on_counts_for_nobody():
    def rule(request):
        return Fault.http(400, "no") if '"a"' in prompt_of(request) else Reply.json({"reason": "", "passed": True})

    options = {"judge": "Good", "judge_model": ScriptedModel(then=rule)}
    evaluation = await evaluate([ScriptedModel(then="x")], ["a", "b", "c"], **options)
    assert (evaluation.scored, evaluation.ungraded, evaluation.candidates[0].score) == (2, 1, 1)
    assert (await evaluate([ScriptedModel(then="x")], ["a"], **options)).status == "judge_failed"


def test_a_cap_covers_every_candidate_over_all_runs(cli, backend, asked):
    flags = (*EVAL, "--expect", "label", "-m", SOL, "-m", TERRA, "--sample", 40, "--json")
    ran = cli(*flags, "--max-credits", 0.05)
    report = json.loads(ran.stdout)
    assert (ran.exit_code, report["status"], 0 < report["scored"] < 40) == (1, "max_credits", True)
    assert 0.05 <= sum(usage.credits for usage in backend.usages) < 0.07
    spent = len(backend.requests)
    assert (cli(*flags, "--max-credits", 0.05).exit_code, len(backend.requests)) == (1, spent)
    assert (cli(*flags, "--max-credits", 50).exit_code, len(backend.requests)) == (0, 80)


@dataclass
class Answer:
    n: int


async def test_a_failed_row_is_wrong_and_only_an_unpaid_one_is_asked_again():
    replies = {"right": '{"n": 1}', "garbled": "{", "refused": Fault.http(400, {"detail": "No."})}
    model = ScriptedModel(then=lambda request: replies[prompt_of(request)])
    rows = [{"prompt": prompt, "n": 1} for prompt in replies] + [{"prompt": "unlabelled", "n": None}]
    candidates = {"mine": Agent(model=model, output_type=Answer)}
    evaluation = await evaluate(candidates, rows, expect="n")
    (mine,) = evaluation.candidates
    assert (mine.score, mine.failed, evaluation.available, evaluation.total) == (1 / 3, 2, 3, 4)
    assert mine.credits_per_1000 is None
    model.requests.clear()
    await evaluate(candidates, rows, expect="n")
    assert list(map(prompt_of, model.requests)) == ["refused"]
    await evaluate(candidates, rows, expect="n", restart=True)
    assert set(map(prompt_of, model.requests)) == set(replies)


async def test_a_changed_agent_is_not_scored_by_its_old_answers():
    model = ScriptedModel("no", "yes")
    rows = [{"prompt": "a", "label": "yes"}]
    assert (await evaluate([Agent("One.", model=model)], rows, expect="label")).recommended is None
    assert (await evaluate([Agent("Two.", model=model)], rows, expect="label")).recommended == "scripted"


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([LUNA], {}, "nothing to agree with"),
        ([LUNA, LUNA], {}, "Two candidates"),
        (LUNA, {}, "a list or a dict"),
        ([LUNA], {"expect": "lable"}, r"no column `lable` \(found: id, text, Label, stars"),
        ([LUNA], {"expect": ["label", "stars"]}, "need an --output-schema"),
        ([LUNA], {"expect": "label", "min_accuracy": 90}, "from 0 to 1"),
        ([LUNA], {"expect": "label", "output": "in.csv"}, "is the input"),
        ([LUNA], {"judge": " "}, "criterion"),
        ([Agent()], {"judge": "Good"}, "judge_model"),
    ],
)
async def test_a_mistake_is_refused_before_anything_is_paid(backend, candidates, options, message):
    with pytest.raises(InputError, match=message):
        await evaluate(candidates, "in.csv", prompt="{text}", **options)
    assert backend.requests == []


def test_the_guide(cli, backend):
    page = "docs/guides/eval.md"
    Path("reviews.csv").write_text("text,mood\nGood.,positive\nBad.,negative\n")
    backend.script(then=improvise)
    for block in code_blocks(page, "sh"):
        _, *arguments = shlex.split(block.replace("\\\n", ""))
        assert cli(*arguments).exit_code == 0
    assert run_examples(page)["evaluation"].scored == 2
