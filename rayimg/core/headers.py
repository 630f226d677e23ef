"""The header stage: open each file and tell its format and shape, so that sizes are known before decoding."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeVar

from rayimg.core.pictures import NO_HEADER, FilePicture, ManyScenes, Picture, Unreadable
from rayimg.errors import BadFile, NotAnImage, as_bad_file, check_size
from rayimg.formats import registry
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import CellFile, File
from rayimg.formats.reading import no_such_scene
from rayimg.formats.registry import Codecs, promises_image
from rayimg.sources.entries import Entries
from rayimg.sources.fetch_ahead import FetchAhead, is_web_list
from rayimg.sources.listing.scenes import MARK, scene_numbers
from rayimg.sources.opening import CHUNK_FILES, REMOTE_CHUNKS, CellOpener, Opener
from rayimg.sources.storage.storage import Storage
from rayimg.threads import Pool

Opened = TypeVar("Opened")


@dataclass(frozen=True)
class HeaderReader:
    """`whole` says that all of each file will be wanted, and not only its header."""

    spec: CodecSpec
    storage: Storage
    pool: Pool
    whole: bool
    prefetches: ClassVar[bool] = True  # so a remote file that is wanted whole is fetched in one go

    def pictures(self, files: Entries) -> Generator[list[Picture]]:
        chunks = self.map(
            files, partial(self._picture, Codecs(self.spec)), lambda fault, name: Unreadable(fault, name=name)
        )
        if files.are_local_files or not (numbers := scene_numbers(files)).any():
            return chunks
        return _chosen_scenes(chunks, numbers.tolist())

    def map(
        self, files: Entries, function: Callable[[File], Opened], failed: Callable[[BadFile, str], Opened]
    ) -> Generator[list[Opened]]:
        """Call `function` on each file, a little ahead of the caller, or `failed` if it cannot be opened."""
        pool, settings = self.pool, (files, self.storage, self.spec.max_bytes, self.whole and self.prefetches)

        def read(chunk: Entries, opened: list[File | BadFile] | None = None) -> list[Opened]:
            return [
                failed(file, chunk.paths[at].as_py() or "") if isinstance(file, BadFile) else function(file)
                for at, file in enumerate(opened or opener.open(chunk))
                if not pool.stopped
            ]

        if files.has_cells:
            cells = CellOpener(*settings)
            with closing(cells.chunks(CHUNK_FILES)) as runs:
                yield from pool.map(lambda run: read(run[0], cells.open(*run)), runs, ahead=2)
            return
        opener = Opener(*settings)
        with ExitStack() as stack:
            if opener.is_remote:  # these threads mostly wait
                pool = stack.enter_context(Pool(REMOTE_CHUNKS))
            if not files.are_local_files and is_web_list(files, self.storage):
                yield from FetchAhead(opener, self.storage, read, pool.submit, self.whole).map(
                    files, pool.threads
                )
                return
            chunks = opener.chunks(most=max(1, len(files) // (pool.threads * (1 if opener.is_remote else 2))))
            # A server must be kept busy while a batch is decoded. The first replies tell how large its files
            # are, and so how many the later chunks may have.
            ahead = 3 * REMOTE_CHUNKS if opener.is_remote else max(4, pool.threads)
            yield from pool.map(read, chunks, ahead, ahead_at_first=pool.threads)

    def _picture(self, codecs: Codecs, file: File) -> Picture:
        header, limit = NO_HEADER, self.spec.max_bytes
        try:
            codec = codecs.identify(file)
            if (
                file.size > limit
                and not codec.has_large_files
                and file.name.lower().endswith(registry.IMAGE_SUFFIXES)
            ):
                check_size(file.size, limit, "the file")
            header = codec.read_header(file)
            if file.size > limit and not header.by_region:
                check_size(file.size, limit, "the file")
        except NotAnImage as other:
            if isinstance(file, CellFile):
                return Unreadable(BadFile(f"its cell holds no picture: {other}"), file.size, name=file.name)
            misnamed = promises_image(file.name) and BadFile(f"it is named as an image, but {other}")
            return Unreadable(misnamed or other.with_traceback(None), file.size, name=file.name)
        except Exception as error:
            return Unreadable(as_bad_file(error), file.size, header, file.name)
        file.release()
        if header.scenes > 1:
            return ManyScenes(file, codec, header)
        picture = FilePicture(file, codec, header)
        if not self.whole:
            picture.release()
            picture.held_bytes = 0
        return picture


def _chosen_scenes(chunks: Generator[list[Picture]], numbers: list[int]) -> Generator[list[Picture]]:
    wanted = iter(numbers)
    with closing(chunks):
        for chunk in chunks:
            yield list(map(_scene, chunk, wanted))


def _scene(picture: Picture, number: int) -> Picture:
    if number and isinstance(picture, ManyScenes):
        return picture.choose(number)
    # A cell may hold the pixels of a scene, under that scene's path.
    if number > 1 and not picture.fault and picture.header.format != "array" and MARK not in picture.name:
        return Unreadable(no_such_scene(number, 1), picture.file_bytes, name=picture.name)
    return picture
