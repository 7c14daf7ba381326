"""The words and signs that plan files use for a task's progress."""

import re
from typing import Literal

# `started` and `parked` both need approval, but only a parked parent holds back its children.
State = Literal["open", "done", "cancelled", "started", "parked"]
Finish = Literal["succeeded", "skipped"]

_WORDS: dict[State, str] = {
    "open": r"pending|open|to.?do|not.(?:started|done|completed?)|incomplete|ready|planned|queued|migrated"
    r"|backlog|new|drafted|contexted|待(?:办|开始|处理|执行|完成)|未(?:开始|完成)",
    "done": r"done|completed?|finished|closed|succeeded|resolved|已?完成",
    "cancelled": r"cancel(?:l?ed)?|skipped|dropped|deleted|duplicate|won.?t.?(?:do|fix)|obsolete|已?(?:取消|跳过)",
    "started": r"in.?progress|running|started|doing|wip|active|hooked|进行中|進行中|执行中",
    "parked": r"(?:in.)?review|deferred|blocked|on.hold|paused|postponed|failed|已?(?:阻塞|暂停|暂缓)|失败",
}
_SIGNS: dict[str, State] = {
    **dict.fromkeys("✅✔✓☑", "done"),
    **dict.fromkeys("⏳⬜☐📦", "open"),
    **dict.fromkeys("🔄🚧", "started"),
    **dict.fromkeys("❌⏸⛔🚫", "parked"),
    "⏭": "cancelled",
}
_STATES = tuple(_WORDS)
SIGN = f"[{''.join(_SIGNS)}]\ufe0f?"
STATUS_BOX = re.compile(r"[*`]{0,2}\[([ xX]?)\]( *+)")
# "Phase 4 - Review" names a phase, so at the end of a title the words with another sense do not count.
_AMBIGUOUS = r"review|open|ready|active|running|backlog|migrated|new|drafted|cancel\b|deleted|duplicate"
TITLE_WORD = f"(?!{_AMBIGUOUS})(?:{'|'.join(_WORDS.values())})"
_WORD = re.compile(rf"[\W_]{{0,12}}(?:{'|'.join(f'({words})' for words in _WORDS.values())})(?![a-z])", re.I)


def says_dropped(reason: str) -> bool:
    """Whether the reason for closing a task says that it was not done. "Dropped the old table" does not."""
    state, _, end = leading_status(reason)
    return state == "cancelled" and not re.match(r" (?!of |as |because |by )\w", reason[end:])


def leading_status(text: str) -> tuple[State | None, int, int]:
    """The status that opens a text, and the span of its word. An unknown one spans the whole text."""
    if box := STATUS_BOX.match(text):
        # "[ ] Complete" is not complete, and "[x] Not started" picks one of several statuses.
        word = _WORD.match(text, box.end())
        said = _STATES[word.lastindex - 1] if word and word.lastindex else None
        if box[1].strip():
            return said or "done", 0, len(text)
        return said if said in ("started", "parked") else "open", 0, len(text)
    if (word := _WORD.match(text)) and word.lastindex:
        return _STATES[word.lastindex - 1], *word.span(word.lastindex)
    if not text.strip("-—– "):
        return "open", 0, len(text)
    return _SIGNS.get(text.lstrip("*_` ")[:1]), 0, len(text)
