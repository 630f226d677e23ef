"""A picture whose bands are files of their own gives the rows that it gives as one file."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

import rayimg
from tests.model.cases import fits, sizes, tile_sizes

cuts = st.one_of(
    st.fixed_dictionaries({"size": sizes, "fit": fits}),
    st.fixed_dictionaries({"tiles": st.builds(rayimg.Tiles, tile_sizes, edge=st.just("pad"))}),
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(size=sizes, order=st.permutations(range(3)), options=cuts)
def test_bands_as_files_read_as_their_picture(tmp_path_factory, size, order, options):
    folder, pixels = (
        tmp_path_factory.mktemp("bands"),
        np.random.default_rng(0).integers(0, 256, (*size, 3), "uint8"),
    )
    Image.fromarray(pixels[..., order]).save(folder / "whole.png")
    for band in range(3):
        Image.fromarray(pixels[..., band]).save(folder / f"scene_b{band}.png")
    joined = rayimg.read(folder, channels=[f"_b{band}" for band in order], **options)
    # A random crop is drawn by the row's id.
    whole = rayimg.read(
        joined.select(["id"])[:1].append_column("path", [[str(folder / "whole.png")]]), **options
    )
    for ours, expected in zip(*(rayimg.arrays(one["image"]) for one in (joined, whole)), strict=True):
        assert_allclose(ours, expected, atol=1)
