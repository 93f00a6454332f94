"""What a column's name says of its values."""

import re

ID_WORDS = {"id", "uid", "uuid", "guid", "key", "code", "hash", "zip", "zipcode", "postcode", "sku"}
# Things that logs number, even where the name lacks the word "id".
NUMBERED_WORDS = {"user", "item", "ad", "campaign", "advertiser", "publisher", "site", "app", "ip"}
NUMBERED_WORDS |= {"device", "os", "browser", "channel", "country", "city", "region", "category"}
_ENTITY_WORDS = NUMBERED_WORDS | {"customer", "member", "account", "visitor", "buyer", "seller"}
_ENTITY_WORDS |= {"product", "article", "movie", "video", "song", "track", "book", "post", "job"}
_ENTITY_WORDS |= {"creative", "banner", "listing", "offer", "shop", "store", "merchant", "brand"}
_ENTITY_WORDS |= {"author", "artist", "student", "player", "client", "cookie", "hotel", "content"}
_ENTITY_WORDS |= {"uid", "sku", "doc", "document", "person", "patient", "adgroup", "placement"}
_ENTITY_WORDS |= {"domain", "keyword", "asin", "reviewer", "news", "story", "deal", "headline"}
_GROUP_WORDS = {"request", "req", "auction", "session", "sess", "impression", "imp", "slate"}
_GROUP_WORDS |= {"pageview", "pv", "search", "srch", "visit", "qid", "bidrequest"}


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_entity(name: str, *, anywhere: bool = False) -> bool:
    """Whether it names something that comes back in later logs, such as a user or an ad."""
    return bool(_ENTITY_WORDS.intersection(name_words(name) if anywhere else _subjects(name)))


def is_group(name: str) -> bool:
    """Whether it names one occasion, such as a request, an auction or a session."""
    return bool(_GROUP_WORDS.intersection(_subjects(name)))


def is_id(name: str) -> bool:
    return any(word in ID_WORDS or word.endswith("id") for word in name_words(name)[-1:])


def is_version(name: str) -> bool:
    return name_words(name)[-1:] in (["version"], ["ver"])


def is_numbered(name: str) -> bool:
    """Whether integers under this name would be ids."""
    words = name_words(name)
    is_thing = "".join(words).removesuffix("id") in NUMBERED_WORDS
    return is_thing or bool(ID_WORDS.intersection(words[-1:]))


def _subjects(name: str) -> list[str]:
    """Returns what `ad_request_id`, `requestid` or `page_view_id` identifies."""
    words = name_words(name)
    if len(words) > 1 and words[-1] in ID_WORDS | {"no", "nr", "name"}:
        words.pop()
    last = "".join(words[-1:])
    return [last, last.removesuffix("id"), "".join(words[-2:])]
