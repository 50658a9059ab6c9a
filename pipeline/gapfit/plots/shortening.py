"""The one rule by which long names become labels: different names never get the same label."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce
from operator import and_

MOST_LETTERS = 40

_CUT = "…"
_LONGEST_WORD = 12  # a longer run of letters counts as several words
_WORD = re.compile(
    rf"([A-Z]?[a-z]{{1,{_LONGEST_WORD}}}|\d{{1,{_LONGEST_WORD}}}|[^\W\d_]{{1,{_LONGEST_WORD}}}|^)([\W_]*)"
)
_SHORTEST_STEM = 3


def cut_middle(name: str, most: int = MOST_LETTERS, length: Callable[[str], int] = len) -> str:
    """One text on one line, without its middle if it is too long."""
    name = label = " ".join(name.split())
    kept = most
    while length(label) > most and kept > 0:
        label = f"{name[: kept // 2]}{_CUT}{name[len(name) - (kept - 1) // 2 :]}" if kept <= len(name) else name
        kept -= 1
    return label


def distinct_labels(
    names: Iterable[str], most: int = MOST_LETTERS, among: Iterable[str] = (), length: Callable[[str], int] = len
) -> list[str]:
    """A label of at most `most` letters for each name, which keeps the words that tell it from the others.

    A long name loses the words that are not needed for that, the commonest first. If it is still too long, its words
    lose their endings, and then it loses its middle. Labels that are equal after all that are numbered.

    Parameters
    ----------
    among
        Further names, which get no label but which a label must not be mistaken for.
    length
        How many letters a text takes to show.

    Examples
    --------
    >>> distinct_labels([f"claims_{kind}_in_the_last_{n}_years" for kind in ("paid", "open") for n in (3, 5)], 18)
    ['claims_paid…3…', 'claims_paid…5…', 'claims_open…3…', 'claims_open…5…']
    """
    names = list(names)
    labels = {name: " ".join(name.split()) for name in names}
    if long := [name for name, label in labels.items() if length(label) > most]:
        every = {name: _words(" ".join(name.split())) for name in (*names, *among)}
        holders: dict[tuple[str, int], int] = defaultdict(int)  # for each word, a bit for each name that has it
        for bit, words in enumerate(every.values()):
            for word in words:
                holders[word] |= 1 << bit
        for name in long:
            for label in _ever_shorter(list(every[name].values()), [holders[word] for word in every[name]]):
                if length(label) <= most:
                    break
            labels[name] = cut_middle(label, most, length)
    if len(set(labels.values())) < len(labels):
        _number(labels, most, length)
    return [labels[name] for name in names]


@lru_cache(4096)
def _words(name: str) -> dict[tuple[str, int], tuple[str, str]]:
    """Each word with the marks that follow it, by the word and how many times it has come so far."""
    seen, words = Counter[str](), {}
    for word, marks in _WORD.findall(name):
        seen[word] += 1
        words[word, seen[word]] = word, marks
    return words


def _ever_shorter(words: list[tuple[str, str]], holders: list[int]) -> Iterator[str]:
    kept, alike = set(range(len(words))), reduce(and_, holders)

    def label(stem: int = _LONGEST_WORD + 1) -> str:
        parts = []
        for place, (word, marks) in enumerate(words):
            if place not in kept:
                parts.append(_CUT)
            elif len(word) > stem + 1 and not word.isdigit():
                parts.append(word[:stem] + _CUT)
            else:
                parts.append(word + (marks if place + 1 in kept or place + 1 == len(words) else marks.strip("_ .-")))
        return re.sub(f"{_CUT}+", _CUT, "".join(parts))

    # Among words that are equally common, those in the middle go first.
    for place in sorted(kept, key=lambda place: (-holders[place].bit_count(), abs(place - len(words) / 2))):
        if len(kept) > 1 and reduce(and_, (holders[other] for other in kept if other != place)) == alike:
            kept.remove(place)
            yield label()
    yield from map(label, range(_LONGEST_WORD, _SHORTEST_STEM - 1, -1))


def _number(labels: dict[str, str], most: int, length: Callable[[str], int]) -> None:
    """End each label that several names share with a number of its own."""
    shared, taken = Counter(labels.values()), set(labels.values())
    numbers = iter(range(1, 2 * len(labels) + 1))
    for name, label in labels.items():
        if shared[label] > 1:
            tried = (cut_middle(label, most - len(f" #{n}"), length) + f" #{n}" for n in numbers)
            labels[name] = next(each for each in tried if each not in taken)
