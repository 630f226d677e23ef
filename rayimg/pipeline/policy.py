"""What becomes of bad files and other files: an error, a record, or a count in one warning."""

from collections.abc import Callable, Sequence

from rayimg.errors import BadFile, Error, NotAnImage, WebPage, describe, log, redact
from rayimg.options import OnError
from rayimg.pipeline.products import TransformFault
from rayimg.pipeline.samples import Sample, SampleTable
from rayimg.sources import names

_PAGE_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml")
_CLS_HINT = ' Some are .cls files: to take the labels from them, pass sidecars=["cls"].'
_MESSAGES = {
    "other": "Passed over {count} not {images}, such as {example}.",
    "skipped": 'Skipped {count} bad, such as {example}. on_error="record" keeps them, with the reasons.',
    "transform": "Skipped {count} refused by `transform`, such as {example}.",
    "noted": "{example}.{more}",
}


class ErrorPolicy:
    def __init__(self, table: SampleTable, on_error: OnError) -> None:
        self._table, self._on_error = table, on_error
        self._counts = dict.fromkeys(_MESSAGES, 0)
        self._examples: dict[str, str] = {}
        self._has_cls = False

    def pass_over(self, index: int, other: NotAnImage) -> BadFile | None:
        """Count a file that gives no row, unless it should have been a picture. Then give its fault."""
        path = self._table.name_of(index)
        if isinstance(other, WebPage) and self._was_listed_as_picture(index, path):
            return BadFile("the server sent a web page, not a picture; check the URL")
        self._has_cls = self._has_cls or path.endswith(".cls") or ".cls::" in path
        self._note("other", index, str(other))
        return None

    def _was_listed_as_picture(self, index: int, path: str) -> bool:
        """Whether the user named this URL, and its name is not a web page's."""
        image = self._table.inputs["image"]
        if not names.is_http(path) or names.plain_name(path).lower().endswith(_PAGE_SUFFIXES):
            return False
        if len(image.files) == len(self._table):
            (entry,) = image.files.slice(index, index + 1)
            return not entry.crawled
        return not any(entry.crawled for entry in image.files.slice(0, 1))

    def apply(self, samples: list[Sample]) -> Sequence[int]:
        """The places of the finished samples that `on_error` keeps."""
        for sample in [
            sample for sample in samples if sample.fault or sample.warning or sample.image.header.warning
        ]:
            if sample.fault is None:
                self._note("noted", sample.index, sample.warning or sample.image.header.warning or "")
            elif self._on_error == "skip":
                self._note(
                    "transform" if isinstance(sample.fault, TransformFault) else "skipped",
                    sample.index,
                    describe(sample.fault),
                )
            elif self._on_error == "raise":
                raise Error(
                    f"{self._path(sample.index)}: {describe(sample.fault).rstrip('.')}. "
                    + ("Mend it" if isinstance(sample.fault, TransformFault) else "Replace the file")
                    + ', or carry on with on_error="record" or "skip".'
                ) from sample.fault.__cause__
        if self._on_error == "skip":
            return [place for place, sample in enumerate(samples) if not sample.fault]
        return range(len(samples))

    @property
    def saw_only_other_files(self) -> bool:
        return 0 < self._counts["other"] == len(self._table)

    def report(self, say: Callable[[str], object]) -> None:
        for kind, example in self._examples.items():
            count = self._counts[kind]
            more = f" The debug log has {count - 1:,} more like it." if count > 1 else ""
            files = "1 file that is" if count == 1 else f"{count:,} files that are"
            hint = _CLS_HINT if kind == "other" and self._has_cls else ""
            images = "an image" if count == 1 else "images"
            say(
                _MESSAGES[kind].format(count=files, images=images, example=example.rstrip("."), more=more)
                + hint
            )

    def _path(self, index: int) -> str:
        return redact(self._table.name_of(index))

    def _note(self, kind: str, index: int, reason: str) -> None:
        note = f"{self._path(index)}: {reason}"
        log.debug("%s", note)
        self._counts[kind] += 1
        self._examples.setdefault(kind, note)
