"""What `Loader` and `ImageDataset` share: which samples give items, and their classes."""

from dataclasses import replace

import numpy as np

from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Product
from rayimg.core.reading import record_batches
from rayimg.core.samples import SampleTable
from rayimg.errors import Error, redact, warn
from rayimg.features.registry import Keywords
from rayimg.job import Job, parse
from rayimg.options import Options
from rayimg.progress import progress_bar
from rayimg.table import columns

_MOST_CLASSES = 10_000_000


def training_options(user: str, keywords: Keywords) -> Options:
    options = parse(keywords)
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
    seen: dict[int | str, tuple[int, str, int]] = {}  # by number and by name: the number, name and row
    for row, names in enumerate(column.to_pylist()):
        own: set[str] = set()
        for number, name in enumerate(names if isinstance(names, list) else ()):
            if not (number and isinstance(name, str) and name):
                continue
            folded = name.strip().casefold()
            for key in (number,) if folded in own else (number, folded):
                other_number, other_name, other = seen.setdefault(key, (number, name, row))
                if (other_number, other_name.strip().casefold()) != (number, folded):
                    first, second = (redact(job.samples.name_of(at)) for at in (other, row))
                    raise Error(
                        f"The masks are numbered differently: {other_name!r} is {other_number} in {first}, "
                        f"and {name!r} is {number} in {second}. Read the series with mask_names=[…], "
                        "which numbers the structures alike in every row."
                    )
            own.add(folded)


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
