"""The shards that a folder holds already."""

import re

from rayimg.saving.folder import Folder


def shards_in(folder: Folder, kind: str) -> dict[str, int]:
    """The name and number of each, in order."""
    pattern = re.compile(rf"shard-(\d+)-[0-9a-f]{{8}}\.{kind}")
    return {match[0]: int(match[1]) for match in map(pattern.fullmatch, folder.files()) if match}
