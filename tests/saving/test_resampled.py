"""Saving after `resample` alone, which adds no geometry columns."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import SimpleITK as sitk

import rayimg
from tests.features.annotations.test_volume_masks import CT, SPACING, assert_same, put
from tests.features.volumes.making import row_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_saved_true(rows, source, out, **options):
    (path,) = rayimg.save(rows, out, format="nifti")["path"].to_pylist()
    assert_same(row_of(source, geometry=True, **options), sitk.ReadImage(path))


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct.mhd"])
@pytest.mark.parametrize("more", [{}, {"size": (9, 20), "fit": "pad"}])
def test_the_geometry_is_true(tmp_path, name, more):
    source, options = put(CT, tmp_path / name), {"resample": SPACING, **more}
    table = rayimg.read(source, **options)
    assert table.schema == rayimg.read(source).schema
    pq.write_table(table, tmp_path / "kept.parquet")
    for rows in (table, rayimg.stream(source, **options), pq.read_table(tmp_path / "kept.parquet")):
        assert_saved_true(rows, source, tmp_path / "out", **options)


def test_on_ray(tmp_path, local_ray):
    source = put(CT, tmp_path / "ct.nrrd")
    assert_saved_true(rayimg.load(source, resample=SPACING), source, tmp_path / "out", resample=SPACING)


def test_an_unknown_geometry_is_never_made_up(tmp_path):
    def assert_refused(rows):
        with pytest.raises(rayimg.Error, match="geometry=True"):
            rayimg.save(rows, tmp_path / "out", format="nifti")

    source = put(CT, tmp_path / "ct.nrrd")
    table = rayimg.read(source, resample=SPACING)
    assert_refused(pa.concat_tables([table, rayimg.read(source, resample=(1, 1, 1))]))
    assert_refused(rayimg.read(source, resample=SPACING, transform=lambda volume: volume[1:]))
    source.unlink()
    assert_refused(table)
