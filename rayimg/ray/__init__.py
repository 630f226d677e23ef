"""All that imports Ray."""

from importlib.util import find_spec

from rayimg.errors import Error

if not find_spec("ray"):
    raise Error(
        "This needs Ray, which is not installed, and has no build for Intel Macs. Use `stream` or `read`, "
        "which give the same rows without it, or elsewhere run `pip install 'ray[data]'`."
    )
