"""A plain, slow model of rayimg on Pillow and NumPy, and property tests that hold rayimg to it.

The model follows the docs, and uses only rayimg's public names. A generated `Case` is some files, a way
to store them, and options. To add to what is generated:

- A kind of file: a function in `files.WRITERS`. `model.decode` reads it with Pillow.
- A source: a function under `@source` in `sources.py`. It stores the files, and lists the entries
  that rayimg should find.
- An option: a line in `cases.OPTIONS`, and a line in `cases.allowed` if it contradicts another.
- What the option does: a function in `model.STEPS`, which fills in a row's columns or raises `Bad`.

The one case that the product refuses is named in `refused.py`.

The tests are seeded and take seconds. For a longer search, set RAYIMG_MODEL_SCALE to multiply the number
of examples, and RAYIMG_MODEL_SEED to draw other ones.
"""
