"""A result is a source again, and gives what the model says of it."""

from dataclasses import replace

import pytest
from hypothesis import assume
from hypothesis import strategies as st

import rayimg
from tests.model import model
from tests.model.cases import (
    ANNOTATIONS,
    NAMED_SOURCES,
    NOT_OF_PIXELS,
    OPTIONS,
    cases,
    examples,
    fits,
    pixel_options,
    sizes,
)
from tests.model.cases import options as drawn_options
from tests.model.compare import as_samples, check, rows_of

pytestmark = pytest.mark.filterwarnings("ignore")
skip = st.just("skip")
annotated = cases(["table of paths"], without=set(OPTIONS), masks=st.just(True), boxes=st.just(True))


def only(options, names):
    return {name: value for name, value in options.items() if name in names}


def without(options, *names):
    return {name: value for name, value in options.items() if name not in names}


@examples(35, case=cases(NAMED_SOURCES, on_error=skip))
def test_a_scan_reads_as_its_source(new_place, case):
    source, options, entries = case.store(new_place())
    listed = rayimg.scan(source, **options)
    assume(len(listed))
    again = without(options, "path_is_list", "exclude", "shuffle", "boxes")
    assume("classes" not in options or listed["label"].null_count < len(listed))
    check(lambda: rayimg.read(listed, **again), model.samples(entries, options), options)


@examples(20, case=cases(NAMED_SOURCES, without={"tiles", "exclude", *ANNOTATIONS}, on_error=skip))
def test_each_path_is_a_source(new_place, case):
    source, options, entries = case.store(new_place())
    options = without(options, "shuffle", "classes")
    paths = rayimg.scan(source, **options | {"verify": True})["path"].to_pylist()
    assume(paths)
    samples = [each for each in model.samples(entries, options) if not model.is_bad(each, options)]
    samples = [replace(sample, columns=only(sample.columns, ["path"])) for sample in samples]
    check(lambda: rayimg.read(paths, **without(options, "path_is_list", "split")), samples, options)


@examples(35, case=cases(NAMED_SOURCES, without={"tiles"}, on_error=skip), second=pixel_options)
def test_a_result_reads_its_files_again_with_other_options(new_place, case, second):
    source, first, entries = case.store(new_place())
    table = rayimg.read(source, **first)
    assume(len(table))
    try:
        again = rayimg.read(table, **second)
    except rayimg.Error:
        assert first.get("fit", "pad") not in ("stretch", "pad", "inside") and {"masks", "boxes"} & set(first)
        return  # a crop has cut the annotations
    samples = [each for each in model.samples(entries, first) if not model.is_bad(each, first)]
    followed = {"boxes"} if "size" in first else {"boxes", "masks"}  # a resized mask has lost detail
    check(lambda: again, samples, second | only(first, {"shuffle", *followed}))


@examples(40, case=cases(on_error=skip), second=pixel_options)
def test_a_result_reads_its_pixels_again_with_other_options(new_place, case, second):
    source, first, _ = case.store(new_place())
    table = rayimg.read(source, **first)
    assume(len(table))
    options = second | only(first, {"masks", "boxes"})
    check(lambda: rayimg.read(table, column="image", **second), as_samples(table), options)


@examples(
    35, case=cases(on_error=skip), pack=st.sampled_from([None, "parquet", "tar"]), rows=st.integers(1, 9)
)
def test_saved_rows_read_back(new_place, case, pack, rows):
    place = new_place()
    source, options, _ = case.store(place)
    table, folder = rayimg.read(source, **options), str(place.folder / "saved")
    assume(len(table))
    expected = rows_of(table)
    if pack is None:
        paths = rayimg.save(rayimg.stream(source, **options), folder)["path"].to_pylist()
        masks = {"masks": lambda path: path.removesuffix("png") + "mask.png"} if "masks" in options else {}
        found = {row["path"]: row for row in rows_of(rayimg.read(folder, **masks))}
        assert sorted(found) == sorted(set(paths))
        back, kept = [found[path] for path in paths], ["label"]
    elif pack == "parquet":
        rayimg.save(table, folder, pack=pack, pack_rows=rows)
        back, kept = rows_of(rayimg.read(folder)), ["id", "label", "label_id", "boxes", "note", "txt"]
    else:
        rayimg.save(table, folder, pack=pack, pack_rows=rows)
        masks = {"masks": lambda path: path.replace(".png::", ".mask.png::")} if "masks" in options else {}
        back, kept = rows_of(rayimg.read(folder, sidecars=["cls", "json", "txt"], **masks)), ["label_id"]
    assert len(back) == len(expected)
    for row, saved in zip(back, expected, strict=True):
        assert only(row, set(kept) & set(saved)) == only(saved, kept)
        for name in {"image", "mask"} & set(saved):
            assert row[name].tolist() == saved[name].tolist(), f"{name} has changed"


@examples(
    35,
    case=cases(NAMED_SOURCES, without={"exclude"}, on_error=skip),
    done=st.integers(1, 6),
    pack=st.sampled_from([None, "parquet", "tar"]),
)
def test_a_job_resumes_by_excluding_what_is_done(new_place, case, done, pack):
    place = new_place()
    source, options, _ = case.store(place)
    table = rayimg.read(source, **options)
    assume(len(table))
    exclude = table[:done]
    if pack:
        rayimg.save(exclude, exclude := str(place.folder / "saved"), pack=pack)
    rest = rayimg.read(source, exclude=exclude, **options)

    def names(table):
        return sorted(map(str, table.select({"id", "path", "region"} & set(table.column_names)).to_pylist()))

    assert names(rest) == names(table[done:]), f"{names(rest)} are left, not {names(table[done:])}"


@examples(25, case=annotated, second=drawn_options(NOT_OF_PIXELS, size=sizes, fit=fits), flip=st.booleans())
def test_annotations_follow_a_flip_or_padding_into_the_next_read(new_place, case, second, flip):
    """The first read keeps every pixel of one picture, so its mask has lost nothing."""
    source, first, entries = case.store(new_place())
    sample = model.samples(entries[:1], first)[0]
    assume(not model.is_bad(sample, first))
    width, height = sample.picture.size
    whole = rayimg.RandomCrop(scale=(1, 1), ratio=(width / height,) * 2, flip=1, seed=0)
    view = {"size": (height, width), "fit": whole} if flip else {"size": (height, width + 7), "fit": "pad"}
    table = rayimg.read(source[:1], **first, **view)
    check(lambda: rayimg.read(table, **second), [sample], second | first)
