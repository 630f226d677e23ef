"""Each format has a `Codec` that turns bytes into headers and pixels, and `registry` finds it."""
