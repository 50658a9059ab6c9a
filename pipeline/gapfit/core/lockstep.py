"""Run several calculations side by side, so that one pass over the data answers a question of each.

A calculation is ordinary code that calls `Lockstep.ask`. If the answer is not known yet, it is broken off, and run
again from its start after the next pass. So it must ask the same questions each time, and be cheap beside a pass.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")


class Unanswered(BaseException):
    """Breaks a calculation off until the next pass. It is no error, so no handler of errors takes it."""


def together(*calculations: Callable[[], Any]) -> list[Any]:
    """Their results. Each gets as far as it can before any waits."""
    results = []
    for calculation in calculations:
        try:
            results.append(calculation())
        except Unanswered:
            continue
    if len(results) < len(calculations):
        raise Unanswered
    return results


class Lockstep(Generic[Question, Answer]):
    """Keeps the answers so far. `one_pass` answers some questions, in their order."""

    def __init__(self, one_pass: Callable[[Sequence[Question]], Sequence[Answer]]) -> None:
        self._one_pass = one_pass
        self._answers: dict[Question, Answer] = {}
        self._asked: dict[Question, None] = {}

    def ask(self, question: Question) -> Answer:
        """The answer, once a pass has found it."""
        if question not in self._answers:
            self._asked[question] = None
            raise Unanswered
        return self._answers[question]

    def run(self, *calculations: Callable[[], Any]) -> list[Any]:
        """Their results, after as many passes as the longest needs."""
        while True:
            try:
                return together(*calculations)
            except Unanswered:
                asked, self._asked = list(self._asked), {}
            self._answers.update(zip(asked, self._one_pass(asked), strict=True))

    def forget(self, is_spent: Callable[[Question], bool]) -> None:
        """Drop answers that nothing will ask for again."""
        self._answers = {question: answer for question, answer in self._answers.items() if not is_spent(question)}
