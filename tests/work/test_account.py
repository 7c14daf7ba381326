import re

from tests.support.work_rig import rig as rig


def test_a_run_tells_the_forecast_its_slots_and_ends_with_the_account(api, rig):
    api.plan("A B:A")
    printed = rig.run("-j", "3", "--in-place", "--", "sleep", "0.2")
    assert re.search(r"is done.*\n[\d.]+ s: [\d.]+ s running.*\n2 attempts: .*\n.*longpole report", printed), printed
    assert api.get("/plans/p/forecast")["workers"] == 3
