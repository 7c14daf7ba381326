from longpole.work.agents import prompt
from tests.support.harness import graph


def test_an_agent_is_told_what_each_prerequisite_gave_or_why_it_failed(api):
    api.plan(graph("found lost join:found,lost", lost={"allow_failure": True}))
    found, lost = api.take(2)
    api.report(found, output="Tides")
    api.report(lost, "failed", error="The index is down")
    text = prompt.text(*api.take())
    assert "## Output of found, which came before\n\nTides" in text
    assert "## lost came before, and failed as it was allowed to\n\nThe index is down" in text
