"""A URL's user part and query may hold credentials under any name, so they are never stored or printed."""

import re
from urllib.parse import unquote

from gapfit.errors import redacted

_PASSWORD = re.compile(r"://[^/@]*:(?!\d+/)[^@]+@|https?://[^/@]+@", re.IGNORECASE)  # user:password@, or token@


def holds_password(place: str) -> bool:
    """Whether a URL's user part is a credential. It has no place even in a study file."""
    return bool(_PASSWORD.search(place))


def public(place: str) -> str:
    """A URL without its user part, and without all from the first `?`, `;` or `#`. A path is left as it is."""
    if "://" not in place:
        return place
    return re.split("[?;#]", re.sub("://[^/?=]*@", "://", place))[0]


def cause_of(error: BaseException, place: str) -> str:
    """Another library's error about `place`, without any value from its user part or query that it may repeat."""
    text = redacted(str(getattr(error, "strerror", None) or error).strip().replace(place, public(place)))
    user = place.rpartition("@")[0].partition("://")[2]  # a stray @ makes a password parse as a host
    query = "".join(re.split("[?;#]", place, maxsplit=1)[1:]) if "://" in place else ""
    values = {user, *re.split("[@:/?#]", user), *re.findall(r":(?!\d+\b)([^:@/]+)", place)}
    for form in (query, unquote(query)):
        values |= {pair.split("=", 1)[-1] for pair in re.split("[&;#]", form)}
    for value in sorted({*values, *map(unquote, values)} - {""}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "***", text)
    return text
