HEADLINE = ["photos", "resize", "small", "training"]
SUITES = [
    *HEADLINE,
    *(
        "layouts",
        "dataset",
        "listing",
        "sources",
        "web",
        "tables",
        "shards",
        "slides",
        "medical",
        "volumes",
        "hdf5",
        "events",
    ),
    *("training_recipes", "streamed", "first_batch", "first_rows", "driver", "load", "scale", "sweep"),
]
