"""Jobs outlive a logout, with no service installed."""

import pytest

KILLS = "KillUserProcesses=yes"
# A desktop starts each terminal's shell like this.
IN_A_TERMINAL = "systemd-run", "--user", "--scope", "--quiet"


@pytest.mark.parametrize(
    ("logind", "prefix"),
    [(KILLS, ()), ("KillOnlyUsers=tester", ()), ("KillUserProcesses=no", IN_A_TERMINAL)],
)
def test_a_daemon_that_logout_would_end_moves_to_safety(login_host, logind, prefix):
    login_host.boot(logind)
    said, ending = login_host.add_a_job_and_log_out(*prefix)
    assert (said, login_host.lingers, ending()) == ("", True, "succeeded")


@pytest.mark.parametrize("logind", ["KillUserProcesses=no", f"{KILLS}\nKillExcludeUsers=tester"])
def test_where_logout_ends_nothing_lingering_stays_off(login_host, logind):
    login_host.boot(logind)
    said, ending = login_host.add_a_job_and_log_out()
    assert (said, login_host.lingers, ending()) == ("", False, "succeeded")


def test_add_and_doctor_say_so_if_nothing_can_save_it(login_host):
    login_host.boot(KILLS, allows_lingering=False)
    said, ending = login_host.add_a_job_and_log_out()
    warning = "logging out will end the daemon and its jobs"
    assert f"{warning}; ask for: sudo loginctl enable-linger 4242" in said
    assert ending() == "failed"
    assert warning in login_host.login("sh", "-c", "tsq add true; tsq doctor", status=1).stdout
    login_host.as_root("loginctl", "enable-linger", "4242")
    assert login_host.login("sh", "-c", "tsq daemon restart; tsq add true").stderr == ""


def test_add_turns_lingering_on_again_for_a_daemon_that_relies_on_it(login_host):
    login_host.boot(KILLS)
    turn_off = "sh", "-c", 'tsq daemon start; loginctl disable-linger; exec "$@"', "-"
    said, ending = login_host.add_a_job_and_log_out(*turn_off)
    assert (said, login_host.lingers, ending()) == ("", True, "succeeded")
