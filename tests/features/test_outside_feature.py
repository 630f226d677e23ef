"""A feature from outside the package adds an option, a flag, a column and a step, with no edit to
the core.
"""

from typing import Annotated, TypedDict

import numpy as np
import pyarrow as pa
import pytest

import rayimg
from rayimg import checks, cli
from rayimg.core.assemble import made
from rayimg.core.products import ValueProduct
from rayimg.core.steps import Feature, Step
from rayimg.features.registry import FEATURES
from rayimg.options import value
from tests.pictures import by_pillow, sample_files, table_of


class Keywords(TypedDict, total=False):
    """Brightness"""

    brightness_of: Annotated[int | None, value("measure every nth picture", checks.whole_number, "N", int)]


class Mean(ValueProduct):
    def value(self, sample):
        return sample.image.decode().mean()

    def column(self, values):
        return pa.array(values, pa.float64())


class Measure(Step):
    def __init__(self, step):
        self.step = step

    def extend(self, spec):
        return spec.adding(made("brightness", pa.float64(), Mean()))

    def apply(self, table, context):
        return table.take(np.arange(0, len(table), self.step))


class Brightness(Feature):
    keywords = Keywords

    def refusals(self, options):
        yield options.brightness_of and options.mode == "P", "Indices have no brightness."

    def steps(self, options, listing):
        return [Measure(options.brightness_of)] if options.brightness_of else []


@pytest.fixture(autouse=True)
def registered():
    FEATURES.append(feature := Brightness())
    yield
    FEATURES.remove(feature)


EXPECTED = pytest.approx([by_pillow(data).mean() for _, data in sorted(sample_files().items())[::2]])


def test_on_threads_and_the_command_line(pets, capsys):
    assert rayimg.scan(pets, brightness_of=2)["brightness"].to_pylist() == EXPECTED
    (batch,) = rayimg.Loader(pets, size=(8, 8), mode="RGB", brightness_of=2, columns=["brightness"])
    assert batch["brightness"].tolist() == EXPECTED
    with pytest.raises(rayimg.Error, match="no brightness"):
        rayimg.read(pets, brightness_of=2, mode="P")
    assert cli.main(["scan", str(pets), "--json", "--brightness-of", "2"]) == 0
    assert capsys.readouterr().out.count('"brightness"') == 2


def test_on_ray(pets, local_ray):
    for source in (pets, local_ray.data.from_arrow(rayimg.scan(pets))):
        assert table_of(rayimg.load(source, brightness_of=2))["brightness"].to_pylist() == EXPECTED
