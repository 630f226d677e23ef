"""Checks of real rows against the model's."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import rayimg
from tests.model import model
from tests.model.files import encoded


def rows_of(table):
    arrays = {name: rayimg.arrays(table[name]) for name in ("image", "mask") if name in table.column_names}
    rows = table.drop_columns(list(arrays)).to_pylist()
    return [
        row | {name: column[number] for name, column in arrays.items()} for number, row in enumerate(rows)
    ]


def as_samples(table):
    """Turn the rows of a result into the samples that a read of its pixels starts from."""

    def as_png(array):
        return encoded(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), "PNG")

    samples = []
    for row in rows_of(table):
        mask = as_png(row["mask"]) if "mask" in row else None
        entry = model.Entry(row["path"], as_png(row["image"]), mask=mask, boxes=row.get("boxes", ()))
        columns = {
            name: row[name] for name in ("id", "path", "label", "label_id", "note", "txt") if name in row
        }
        samples.append(model.Sample(entry, columns, replace(model.decode(entry.data)[0], format="array")))
    return samples


def check_pixels(real, expected, name):
    assert real is not None, f"{name} is null"
    real = np.asarray(real, float).reshape(-1, 4) if name == "boxes" else np.asarray(real, float)
    assert real.shape == expected.choices[0].shape, f"{name} has another shape"
    off = np.min([np.abs(real - choice) for choice in expected.choices], axis=0)
    if name == "image" and real.shape[-1] in (2, 4) and expected.tolerance:
        off[..., :-1] *= real[..., -1:] / 255  # a colour matters as far as it can be seen
    assert off.max(initial=0) <= expected.tolerance, f"{name} is off by {off.max():.2f}"


def check_row(real, expected):
    for name, value in expected.items():
        if value is model.Bad:
            assert real[name], "the row should be bad"
        elif isinstance(value, model.Pixels):
            assert not real.get("error"), real["error"]
            check_pixels(real[name], value, name)
        elif value is None:
            assert real[name] is None, f"{name} should be null, and is {real[name]}"
        else:
            assert real[name] == value, f"{name} is {real[name]!r}, not {value!r} ({real.get('error')})"


def unshuffled(rows, options):
    def place(row):
        left, top, *_ = row["region"] if "tiles" in options else (0, 0)
        return row["id"], row["path"] or "", row.get("width") or 0, top, left

    return sorted(rows, key=place) if "shuffle" in options else rows


def check(run, samples, options):
    """Hold the table that `run` gives to the samples. Return it, or None if it was right to raise."""
    sound = [sample for sample in samples if not model.is_bad(sample, options)]
    if len(sound) < len(samples) and options.get("on_error", "raise") == "raise":
        with pytest.raises(rayimg.Error):
            run()
        return None
    table = run()
    rows, samples = (
        unshuffled(rows_of(table), options),
        sound if options.get("on_error") == "skip" else samples,
    )
    paths, expected = [row["path"] for row in rows], [sample.columns["path"] for sample in samples]
    assert paths == expected, f"the paths are {paths}, not {expected}"
    for row, sample in zip(rows, samples, strict=True):
        try:
            check_row(row, model.row(sample, options, row))
        except AssertionError as failure:
            failure.add_note(f"In row {row['id']}, {row['path']}, of {sample.picture}")
            raise
    return table
