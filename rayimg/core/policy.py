"""What becomes of bad files and other files: an error, a record, or a count in one warning."""

from collections.abc import Callable, Sequence

import numpy as np

from rayimg.core.options import OnError
from rayimg.core.products import TransformFault
from rayimg.core.samples import Sample, SampleTable
from rayimg.errors import BadFile, Error, NotAnImage, Unusable, WebPage, describe, log, redact
from rayimg.notices import Notice
from rayimg.sources import names
from rayimg.sources.listing.scenes import scene_path

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".lst")
_CLS_HINT = ' Some are .cls files: to take the labels from them, pass sidecars=["cls"].'
_KEEP_THEM = 'on_error="record" keeps them, with the reasons.'
_NOTICES = {
    "other": Notice(
        "Passed over 1 file that is not an image: {example}.",
        "Passed over {count} files that are not images, such as {example}.",
    ),
    "skipped": Notice(
        "Skipped 1 file that is bad: {example}. " + _KEEP_THEM,
        "Skipped {count} files that are bad, such as {example}. " + _KEEP_THEM,
    ),
    "transform": Notice(
        "Skipped 1 file that is refused by `transform`: {example}.",
        "Skipped {count} files that are refused by `transform`, such as {example}.",
    ),
    "noted": Notice("{example}.", "{example}. The debug log has all {count} like it."),
}


class ErrorPolicy:
    def __init__(self, on_error: OnError) -> None:
        self._on_error = on_error
        self._named: tuple[SampleTable, np.ndarray] | None = None
        self._counts = dict.fromkeys(_NOTICES, 0)
        self._examples: dict[str, str] = {}
        self._has_cls = False

    def pass_over(self, table: SampleTable, index: int, other: NotAnImage) -> BadFile | None:
        """Count a file that gives no row. One that the user named must give a row, so give its fault."""
        path = table.name_of(index)
        if self._named is None or self._named[0] is not table:
            image = table.inputs["image"]
            self._named = table, image.by_sample(image.files.named().astype(float)) > 0
        if self._named[1][index]:
            if isinstance(other, WebPage) and names.is_http(path):
                return Unusable("the server sent a web page, not a picture; check the URL")
            is_list = len(table) == 1 and names.plain_name(path).lower().endswith(_LIST_SUFFIXES)
            way_out = "a list of paths needs path_is_list=True" if is_list else "leave it out of the source"
            return Unusable(f"{other}; {way_out}")
        self._has_cls = self._has_cls or path.endswith(".cls") or ".cls::" in path
        self._note("other", redact(path), str(other))
        return None

    def apply(self, table: SampleTable, samples: list[Sample]) -> Sequence[int]:
        """The places of the finished samples that `on_error` keeps."""
        for sample in [
            sample for sample in samples if sample.fault or sample.warning or sample.image.header.warning
        ]:
            fault, picture = sample.fault, sample.image
            path = redact(
                scene_path(table.name_of(sample.index), picture.scene * picture.is_unnamed_scene) or ""
            )
            if fault is None:
                self._note("noted", path, sample.warning or picture.header.warning or "")
            elif self._on_error == "skip":
                self._note(
                    "transform" if isinstance(fault, TransformFault) else "skipped", path, describe(fault)
                )
            elif self._on_error == "raise":
                raise Error(f"{path}: {describe(fault).rstrip('.')}. {_way_out(fault)}.") from fault.__cause__
        if self._on_error == "skip":
            return [place for place, sample in enumerate(samples) if not sample.fault]
        return range(len(samples))

    def take_notes(self, table: SampleTable) -> None:
        for path, reason in table.notes:
            self._note("noted", redact(path), reason)

    @property
    def other_files(self) -> int:
        return self._counts["other"]

    def notices(self) -> list[Notice]:
        found = []
        for kind, example in self._examples.items():
            one, many, *_ = _NOTICES[kind]
            hint = _CLS_HINT if kind == "other" and self._has_cls else ""
            found.append(Notice(one + hint, many + hint, example.rstrip("."), self._counts[kind]))
        return found

    def report(self, say: Callable[[str], object]) -> None:
        for notice in self.notices():
            say(str(notice))

    def _note(self, kind: str, path: str, reason: str) -> None:
        note = f"{path}: {reason}"
        log.debug("%s", note)
        self._counts[kind] += 1
        self._examples.setdefault(kind, note)


def _way_out(fault: BadFile) -> str:
    """Only a damaged file is to be replaced. A cause gives its own way out, if any, after a semicolon."""
    carry_on = 'carry on with on_error="record" or "skip"'
    if isinstance(fault, TransformFault):
        return f"Mend it, or {carry_on}"
    if isinstance(fault, Unusable) or "; " in str(fault):
        return f"Or {carry_on}"
    return f"Replace the file, or {carry_on}"
