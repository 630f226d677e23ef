"""What `help` says of the options, grouped by job as in docs/reference.md."""

OPTIONS = """
    Finding the pictures
        root: where relative paths start
        recurse: enter sub-folders
        archives: open the ZIP and tar files that are found
        path_is_list: `source` lists the pictures, as text, CSV, JSON Lines, COCO JSON or Parquet
        storage_options: credentials, headers and time-outs for servers and buckets
        column: the column of a table that holds the paths, bytes or pixels
        sidecars: suffixes of text files beside each picture, such as ["txt", "cls"]
        exclude: paths to leave out, so that a job can resume

    Labels and order
        label_levels: label by the first n folders, or with -n the last; 0 for no labels
        classes: the labels, in the order of their ids
        shuffle: a seed

    Pixels
        pixels: "decoded", "encoded" for each file's bytes, or "none"
        mode: "RGB", "RGBA" or "L", all uint8, or "P" for a palette's indices
        window: the (low, high) values that `mode` maps to 0 and 255
        background: the (r, g, b) behind transparency and padding; False drops alpha
        size: (height, width)
        fit: "stretch", "crop", "pad", "inside", a RandomCrop or a CenterCrop
        interpolation: "bicubic", "bilinear" or "nearest"
        tiles: a Tiles, for a row for each tile of a slide or other large picture
        transform: a function from array to array, run last

    Annotations
        masks: a column, folder or function that gives each picture's mask; True for DICOM SEG and RTSTRUCT
        mask_names: with masks=True, the structures to keep, numbered from 1
        boxes: a column of (left, top, right, bottom) boxes, which move with the picture

    Medical images
        tags: DICOM keywords, a column each
        series: a row for each volume
        geometry: add spacing, origin and direction
        rescale: give real-world values, such as Hounsfield units
        orient: turn volumes to one orientation, such as "LPS"
        resample: an (x, y, z) spacing, in millimetres

    Checks
        verify: decode every file, even where its pixels are not kept
        hashes: "sha256", "phash" or both
        on_error: for a bad file, "raise", "record" or "skip"
        max_image_bytes: a larger file or decoded image is a bad file

    Running
        threads: for each process
        progress: show progress bars
    """
