"""Streamed WebDataset shards give the model's rows."""

from dataclasses import replace

import pytest
from hypothesis import strategies as st

import rayimg
from tests.model import model
from tests.model.cases import cases, examples
from tests.model.compare import check
from tests.model.sources import entry, write
from tests.shards import tar_of

pytestmark = pytest.mark.filterwarnings("ignore")


def store(items, place, suffix, is_served):
    """Write shards of up to three samples, and list their entries."""
    entries, top = [], place.url if is_served else place.folder
    for shard, start in enumerate(range(0, len(items), 3)):
        members = []
        for number, item in enumerate(items[start : start + 3]):
            name, label = f"{number}.{item.file.suffix}", (start + number) % 2
            members += [(name, item.file.data), (f"{number}.cls", b"%d" % label)]
            members += [(f"{number}.seg.png", item.mask.data)] if item.mask else []
            members += [(f"{number}.txt", item.caption.encode())] if item.caption else []
            one = entry(item, f"tar://{name}::{top}/{shard}.{suffix}", label=str(label))
            entries.append(replace(one, columns={"id": shard * 10**9 + number, "label_id": label}))
        write(place.folder / f"{shard}.{suffix}", tar_of(members, "w" if suffix == "tar" else "w:gz"))
    return f"{top}/{{0..{shard}}}.{suffix}", entries


@examples(
    60,
    case=cases(["tar"], without={"classes", "exclude"}),
    suffix=st.sampled_from(["tar", "tar.gz"]),
    is_served=st.booleans(),
)
def test_streamed_shards(new_place, case, suffix, is_served):
    items = [item for item in case.items if item.file.suffix != "md"]
    if not items or ("masks" in case.options and not items[0].mask):
        return
    source, entries = store(items, new_place(), suffix, is_served)
    options = case.options | {"indexed": False} | ({"masks": "seg.png"} if "masks" in case.options else {})
    check(lambda: rayimg.read(source, **options), model.samples(entries, options), options)
