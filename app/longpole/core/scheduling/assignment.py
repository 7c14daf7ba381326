"""Which agent gets a task, among those that may take it and have room."""

import re
import unicodedata
from functools import lru_cache

from longpole.core import wording
from longpole.core.model import Agent, Task
from longpole.core.scheduling.rules import eligible
from longpole.core.scheduling.scene import Ask, Pick, Scene

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"([{_HAN_AND_KANA}]+)|((?:(?![{_HAN_AND_KANA}])[^\W_]|(?<=\w)[+#]+)+)")
_FILLER = frozenset("a an and as at be by for from in is it of on or that the this to with".split())  # noqa: SIM905


def words(text: str) -> frozenset[str]:
    """Lower-case words. Chinese and Japanese have no spaces, so they give pairs of characters."""
    found: set[str] = set()
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        found.update([word] if word else (unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))))
    return frozenset(found - _FILLER)


_agent_words = lru_cache(maxsize=4096)(words)


def reads_text(ask: Ask) -> bool:
    return len(ask.agents) > 1 and ask.assignment in ("capability_match", "composite")


def assign(task: Task, text: str, scene: Scene) -> Pick:
    """Pick an agent. Ties go to whoever is next in turn, or listed first where load decides."""
    ask = scene.ask
    if len(ask.agents) == 1:
        return Pick(task, ask.agents[0], "it is the assignee" if task.terms.assignee else "")
    free = [agent for agent in ask.agents if eligible(task.terms, agent) and scene.has_room(agent)]
    if len(free) == 1:
        why = "it is the assignee" if task.terms.assignee else "it is the only agent that is able and free"
        return Pick(task, free[0], why)
    if ask.assignment == "least_busy":
        agent = min(free, key=scene.load)
        return Pick(task, agent, f"it is the least busy, with {scene.load(agent)} running")
    seat = {agent.name: at for at, agent in enumerate(ask.agents)}
    last = -1 if scene.last_agent is None else seat.get(scene.last_agent, -1)
    free.sort(key=lambda agent: seat[agent.name] <= last)
    if not reads_text(ask):
        return Pick(task, free[0], "it is next in turn")

    task_words = words(" ".join([text, task.terms.kind or "", *task.terms.requires]))
    matches = {agent.name: _match(agent, task_words) for agent in free}
    # One capability outweighs any number of shared words.
    step = 1 + max(len(shared) for _, shared in matches.values())
    fit = {name: len(skills) * step + len(shared) for name, (skills, shared) in matches.items()}
    if ask.assignment == "capability_match":
        agent = max(free, key=lambda agent: fit[agent.name])
        skills, shared = matches[agent.name]
        why = f"it fits best ({wording.listing(skills + shared)})"
        return Pick(task, agent, why if fit[agent.name] else "no agent fits better, and it is next in turn")

    best, busiest = max(fit.values()) or 1, max(map(scene.load, free)) or 1

    def score(agent: Agent) -> float:
        return ask.fit_weight * fit[agent.name] / best + ask.load_weight * (1 - scene.load(agent) / busiest)

    agent = max(free, key=score)
    parts = f"fit {fit[agent.name] / best:.2f}, {scene.load(agent)} running"
    return Pick(task, agent, f"it has the best score for fit and load, {score(agent):.2f} ({parts})")


def _match(agent: Agent, task_words: frozenset[str]) -> tuple[list[str], list[str]]:
    skills = [name for name in agent.capabilities if frozenset() < _agent_words(name) <= task_words]
    return skills, sorted(_agent_words(f"{agent.name} {agent.description}") & task_words)
