"""What becomes of bad files and other files: an error, a record, or a count in one warning."""

from collections.abc import Callable

from rayimg.errors import Error, NotAnImage, describe, log, redact
from rayimg.options import OnError
from rayimg.pipeline.rows import Row
from rayimg.sources.listing import Listing

_MESSAGES = {
    "other": "Passed over {count} not images, such as {example}.",
    "skipped": 'Skipped {count} bad, such as {example}. on_error="record" keeps them, with the reasons.',
    "noted": "{example}.{more}",
}


class Tally:
    def __init__(self, listing: Listing, on_error: OnError) -> None:
        self._paths, self._on_error = listing.rows["path"], on_error
        self._counts = dict.fromkeys(_MESSAGES, 0)
        self._examples: dict[str, str] = {}
        self._files = 0

    def images(self, rows: list[Row]) -> list[Row]:
        """`rows` without the files that are something else."""
        self._files += len(rows)
        kept = [row for row in rows if row.error is None or not isinstance(row.error, NotAnImage)]
        if len(kept) < len(rows):
            for row in rows:
                if isinstance(row.error, NotAnImage):
                    self._note("other", row, str(row.error))
        return kept

    def settle(self, rows: list[Row]) -> list[Row]:
        """The finished rows that `on_error` keeps."""
        for row in rows:
            if row.error is None:
                if row.header.warning:
                    self._note("noted", row, row.header.warning)
            elif self._on_error == "skip":
                self._note("skipped", row, describe(row.error))
            elif self._on_error == "raise":
                cause = row.error.__cause__ if isinstance(row.error, Error) else row.error
                raise Error(
                    f"{self._path(row)}: {describe(row.error).rstrip('.')}. "
                    'Replace the file, or carry on with on_error="record" or "skip".'
                ) from cause
        return [row for row in rows if not row.error] if self._on_error == "skip" else rows

    @property
    def saw_images(self) -> bool:
        return self._files > self._counts["other"]

    def report(self, say: Callable[[str], object]) -> None:
        for kind, example in self._examples.items():
            count = self._counts[kind]
            more = f" The debug log has {count - 1:,} more like it." if count > 1 else ""
            files = "1 file that is" if count == 1 else f"{count:,} files that are"
            say(_MESSAGES[kind].format(count=files, example=example.rstrip("."), more=more))

    def _path(self, row: Row) -> str:
        return redact(self._paths[row.index].as_py())

    def _note(self, kind: str, row: Row, reason: str) -> None:
        note = f"{self._path(row)}: {reason}"
        log.debug("%s", note)
        self._counts[kind] += 1
        self._examples.setdefault(kind, note)
