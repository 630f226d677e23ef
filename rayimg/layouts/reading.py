"""This module reads the files that describe a dataset. A fault in one of them ends the job."""

from rayimg.errors import BadFile, Error, as_bad_file
from rayimg.sources.archives.sidecars import as_text
from rayimg.sources.listing.places import Place
from rayimg.sources.opening import Opener


def read(place: Place) -> bytes:
    files, storage = place.tree.entries([place.path]), place.tree.storage
    try:
        (file,) = Opener(files, storage, storage.max_bytes, whole=True).open(files)
        if isinstance(file, BadFile):
            raise file
        return file.read()
    except (BadFile, OSError) as error:
        raise Error(f"{place}: it cannot be read: {as_bad_file(error)}.") from None


def read_names(place: Place) -> list[str]:
    """Read a name from each line that is not blank."""
    try:
        text = as_text(read(place))
    except BadFile as fault:
        raise Error(f"{place}: {fault}.") from None
    return [line for line in map(str.strip, text.replace("\\", "/").splitlines()) if line]
