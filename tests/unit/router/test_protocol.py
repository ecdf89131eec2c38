import json

import pytest

from fabrica.router import (
    PreToolUseDenyOutput,
    ProtocolViolation,
    SessionStartOutput,
    SubagentStartOutput,
    encode_hook_output,
    handle_pre_tool_use_document,
    handle_session_start_document,
    handle_subagent_start_document,
    load_policy,
    parse_hook_input,
    role_contracts,
)
from tests.unit.router.mutations import check_hook_input
from tests.unit.router.samples import CAPTURES, OMIT, ROLES, event, spawn

V2 = json.dumps(spawn())


@pytest.mark.parametrize("name", CAPTURES)
def test_every_capture_parses_whole(name):
    fields = dict(CAPTURES[name])
    parsed = parse_hook_input(json.dumps(fields))
    assert type(parsed).__name__ == f"{fields.pop('hook_event_name')}Input"
    assert {key: getattr(parsed, key) for key in fields} == fields


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        ("", "not valid JSON"),
        (V2 + V2, "not valid JSON"),
        (b"\xff{}", "not valid JSON"),
        ("[" * 200_000, "nested too deeply"),
        ("[]", "must be a JSON object"),
        (V2.replace('"task_name"', '"model": "x", "task_name"'), "duplicate key 'model'"),
        (V2.replace('"none"', "NaN"), "NaN"),
        (V2.replace('"none"', "-Infinity"), "Infinity"),
        (V2.replace('"none"', "1e999"), "overflows"),
        (V2.replace('"none"', "9" * 5000), "overflows"),
        (event("PreToolUse-v2", novel=1), "unknown field 'novel'"),
        (event("PreToolUse-v2", turn_id=OMIT), "missing field 'turn_id'"),
        (event("PreToolUse-v2", transcript_path=OMIT), "missing field 'transcript_path'"),
        (event("PreToolUse-v2", cwd=None), "'cwd' must be a string"),
        (event("PreToolUse-v2", permission_mode="yolo"), "unsupported permission_mode"),
        (event("PreToolUse-v2", hook_event_name="PostToolUse"), "hook_event_name"),
        (event("PreToolUse-v2", hook_event_name=[]), "hook_event_name"),
        (event("SessionStart-startup", source="boot"), "unsupported source"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_parser_is_strict(document, complaint):
    with pytest.raises(ProtocolViolation, match=complaint):
        parse_hook_input(json.dumps(document) if isinstance(document, dict) else document)


def test_a_handler_refuses_another_event():
    start = json.dumps(event("SessionStart-startup"))
    for handler, document in [
        (handle_pre_tool_use_document, start),
        (handle_session_start_document, V2),
        (handle_subagent_start_document, V2),
    ]:
        with pytest.raises(ProtocolViolation, match="hook_event_name"):
            handler(document)


def test_a_denial_has_the_shape_that_codex_obeys():
    assert json.loads(encode_hook_output(PreToolUseDenyOutput("нет \udc80"))) == {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": "нет ?",
        }
    }
    with pytest.raises(ProtocolViolation):
        encode_hook_output({"decision": "allow"})


@pytest.mark.parametrize("kind", [PreToolUseDenyOutput, SessionStartOutput, SubagentStartOutput])
@pytest.mark.parametrize("text", [" ", None])
def test_an_output_needs_text(kind, text):
    with pytest.raises(ProtocolViolation):
        kind(text)


def test_guidance_names_every_route_and_role_at_startup_only():
    output = json.loads(handle_session_start_document(json.dumps(event("SessionStart-startup"))))["hookSpecificOutput"]
    assert output["hookEventName"] == "SessionStart"
    assert all(str(each) in output["additionalContext"] for each in (*load_policy().routes, *ROLES, "ultra"))
    for source in ("resume", "clear", "compact", "fork"):
        assert handle_session_start_document(json.dumps(event("SessionStart-startup", source=source))) == ""


def test_only_managed_roles_get_a_contract():
    assert {contract.agent_type for contract in role_contracts()} == ROLES
    for contract in role_contracts():
        answer = handle_subagent_start_document(json.dumps(event("SubagentStart-v2", agent_type=contract.agent_type)))
        assert json.loads(answer) == {
            "hookSpecificOutput": {
                "hookEventName": "SubagentStart",
                "additionalContext": contract.developer_instructions,
            }
        }
    assert handle_subagent_start_document(json.dumps(event("SubagentStart-v2", agent_type="worker"))) == ""


def test_damaged_documents_never_slip_through():
    assert {check_hook_input(seed) for seed in range(1500)} == {"refused", "denied", "allowed"}
