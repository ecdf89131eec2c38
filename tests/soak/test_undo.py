from tests.support.undo import check_that_no_work_is_lost, check_turns_and_their_undoing


def test_200_turns_with_kills_are_undone_byte_for_byte():
    turns, kills = check_turns_and_their_undoing(200, kill_share=0.15, seed=1)
    print(f"{turns} turns that changed something were undone, through {kills} kills")
    assert turns > 160 and kills > 40


def test_no_content_of_the_users_is_lost_in_200_turns_with_kills_undos_and_redos():
    counts = check_that_no_work_is_lost(200, kill_share=0.1, seed=1, large_bytes=70 * 2**20)
    print(counts)
    assert counts["kills"] > 20 and counts["contents"] > counts["on disk"] + 100
