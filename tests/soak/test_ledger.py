from tests.support.ledgers import write_at_once


def test_twenty_processes_write_at_once_and_some_are_killed(backend):
    write_at_once(backend, processes=20, killed=7, requests=200)
