"""Each verb gives the model's rows."""

import pyarrow as pa
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import rayimg
from tests.model import model
from tests.model.cases import cases, examples
from tests.model.compare import check

pytestmark = pytest.mark.filterwarnings("ignore")


@examples(150, case=cases())
def test_read(new_place, case):
    source, options, entries = case.store(new_place())
    check(lambda: rayimg.read(source, **options), model.samples(entries, options), options)


@examples(50, case=cases())
def test_scan(new_place, case):
    source, options, entries = case.store(new_place())
    check(
        lambda: rayimg.scan(source, **options), model.samples(entries, options), options | {"pixels": "none"}
    )


@examples(30, case=cases(), batch_size=st.integers(1, 5))
def test_stream_gives_the_rows_of_read_in_full_batches(new_place, case, batch_size):
    source, options, entries = case.store(new_place())
    table = check(
        lambda: rayimg.stream(source, batch_size, **options).read_all(),
        model.samples(entries, options),
        options,
    )
    if table is not None:
        assert {len(batch) for batch in table.to_batches()[:-1]} <= {batch_size}
        assert table.equals(rayimg.read(source, **options | {"threads": 2}))


@examples(30, case=cases(without={"size", "mode", "tiles", "masks"}))
def test_encoded_rows_hold_their_files(new_place, case):
    source, options, entries = case.store(new_place())
    options["pixels"] = "encoded"
    check(lambda: rayimg.read(source, **options), model.samples(entries, options), options)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("local_ray")
@examples(25, case=cases(on_error=st.sampled_from(["record", "skip"])))
def test_load_gives_the_rows_of_read(new_place, case):
    source, options, entries = case.store(new_place())
    table = rayimg.read(source, **options)
    assume(len(table))
    batches = rayimg.load(source, **options).iter_batches(batch_format="pyarrow", batch_size=None)
    loaded = pa.concat_tables(batches)
    check(lambda: loaded, model.samples(entries, options), options)
    assert loaded.equals(table)
