from fabrica.router.config_edits import agents_in, with_roles, without_roles
from tests.unit.router.mutations import check_config

ROLE = {"added": "A role."}


def test_a_comment_under_our_table_outlives_it():
    installed = with_roles(b"a = 1\n", ROLE)
    assert without_roles(installed + b"\n# about tui\n[tui]\n", ROLE) == b"a = 1\n\n# about tui\n[tui]\n"


def test_a_reformatted_table_is_removed_and_its_comments_are_kept():
    rest = without_roles(b"[ agents.'added' ]\n  description='A role.'\n# about tui\n[tui]\nx = 1\n", ROLE)
    assert agents_in(rest) == {} and b"# about tui\n" in rest and b"[tui]\nx = 1\n" in rest


def test_a_quotation_of_our_table_stays():
    quoted = b'notes = """\n' + with_roles(None, ROLE) + b'"""\n'
    assert without_roles(with_roles(quoted, ROLE), ROLE).strip() == quoted.strip()


def test_line_ends_are_not_mixed_and_nan_is_no_obstacle():
    installed = with_roles(b"a = nan\r\nb = 2", ROLE)
    assert installed == b'a = nan\r\nb = 2\r\n\r\n[agents.added]\r\ndescription = "A role."\r\n'


def test_damaged_configs_are_refused_or_edited_exactly():
    assert {check_config(seed) for seed in range(300)} == {"refused", "edited"}
