"""Each module here reads one format of recording.

A reader is a generator that yields `(stream, records)` chunks of modest size, in the file's own order and
its own microseconds; `("size", (width, height))` where the file declares its sensor; and `("note", text)`
for a warning. It raises `BadFile` with the cause; `RecordingFile` adds the path.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from rayimg.errors import BadFile

Chunks = Iterator[tuple[str, Any]]


def choose(found: Mapping[str, list[Any]], topics: Mapping[str, Any]) -> dict[Any, str]:
    """Map the topics to read to their streams, given those `found` for each and the user's `topics`."""
    chosen: dict[str, Any] = {}
    for stream, candidates in found.items():
        if stream in topics:
            if topics[stream] is not None and topics[stream] not in candidates:
                raise BadFile(
                    f"it has no {stream} in {topics[stream]!r}; set topics from {candidates}, or to None"
                )
            chosen[stream] = topics[stream]
            continue
        if len(candidates) > 1:
            candidates = _beside(chosen.get("events"), candidates) or candidates
        if len(candidates) > 1:
            raise BadFile(
                f"it holds several {stream} streams, {candidates}; "
                f"choose one, as in topics={{{stream!r}: {candidates[0]!r}}}"
            )
        chosen[stream] = candidates[0] if candidates else None
    return {topic: stream for stream, topic in chosen.items() if topic is not None}


def _beside(events: Any, candidates: list[Any]) -> list[Any]:
    """Give the topics that come from the same camera as the events."""
    if not isinstance(events, str):
        return []
    camera = events.rpartition("/")[0]
    near = [topic for topic in candidates if topic.rpartition("/")[0] == camera]
    return [topic for topic in near if topic.endswith("/image_raw")] or near
