"""What `Loader` and `ImageDataset` share: which samples give items, and their classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Product
from rayimg.core.reading import record_batches
from rayimg.core.samples import SampleTable
from rayimg.errors import Error, warn
from rayimg.job import Job, parse
from rayimg.options import Options
from rayimg.progress import progress_bar
from rayimg.results.meaning import MaskNumbering
from rayimg.table import columns

_MOST_CLASSES = 10_000_000


def training_options(
    user: str, keywords: Mapping[str, Any], hints: Mapping[str, str] | None = None
) -> Options:
    options = parse(keywords, hints) if hints else parse(keywords)
    if options.pixels != "decoded":
        raise Error(f'{user} gives decoded pixels. Use rayimg.stream for pixels="{options.pixels}".')
    if options.on_error == "record":
        raise Error(f'{user} has nowhere to record an error. Use on_error="skip" or "raise".')
    return options


def places_with_rows(job: Job, products: tuple[Product, ...] = ()) -> np.ndarray:
    """Which of the job's samples give a row. Only a file's content tells whether it is an image."""
    samples = job.samples
    places = columns.numbers(np.arange(len(samples)))  # a source table's ids may repeat
    numbered = replace(samples, columns=samples.columns.drop_columns("id").append_column("id", places))
    spec, policy = replace(job.spec.only(["id"]), products=products), ErrorPolicy(job.spec.on_error)
    with progress_bar(job.options.progress, len(samples), "files") as advance:
        batches = record_batches([numbered], spec, job.storage(), policy, 1024, advance)
        kept = np.concatenate([np.empty(0, np.int64), *(np.from_dlpack(batch["id"]) for batch in batches)])
    policy.report(warn)
    return kept


def check_mask_names(job: Job) -> None:
    """Refuse rows in whose masks one number means two structures, or one structure has two numbers."""
    tables = [one for one in (job.samples.columns, job.samples.carried) if one is not None]
    column = next((one["mask_names"] for one in tables if "mask_names" in one.column_names), None)
    if column is None or job.options.mask_names or not job.options.masks:
        return
    numbering = MaskNumbering()
    for row, names in enumerate(column.to_pylist()):
        numbering.check(names, job.samples.name_of(row))


def class_names(samples: SampleTable) -> list[str]:
    """The name of each id. A source table keeps its own ids, which a filter may have left with gaps."""
    pairs = set(
        zip(samples.columns["label_id"].to_pylist(), samples.columns["label"].to_pylist(), strict=True)
    )
    pairs = {(number, name) for number, name in pairs if number is not None and name is not None}
    if pairs <= set(enumerate(samples.classes)):
        return list(samples.classes)
    names = dict(pairs)
    is_one_to_one = len(pairs) == len(names) == len(set(names.values()))
    if not is_one_to_one or min(names) < 0 or max(names) > _MOST_CLASSES:
        raise Error(
            f"{samples.source}: its label_id does not number its labels from 0. Pass `classes`, "
            "or drop any label_id column."
        )
    return [names.get(number, f"(unused {number})") for number in range(max(names) + 1)]
