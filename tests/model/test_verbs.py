"""Each verb gives the model's rows."""

import pytest
from hypothesis import strategies as st

import rayimg
from tests.model import model
from tests.model.cases import cases, examples
from tests.model.compare import check

pytestmark = pytest.mark.filterwarnings("ignore")


@examples(200, case=cases())
def test_read(new_place, case):
    source, options, entries = case.store(new_place())
    check(lambda: rayimg.read(source, **options), model.samples(entries, options), options)


@examples(80, case=cases())
def test_scan(new_place, case):
    source, options, entries = case.store(new_place())
    check(
        lambda: rayimg.scan(source, **options), model.samples(entries, options), options | {"pixels": "none"}
    )


@examples(60, case=cases(), batch_size=st.integers(1, 5))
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
