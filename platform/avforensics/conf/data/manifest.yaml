_target_: avforensics.datasets.listing.Listing
root: ??? # a CSV, Parquet or JSON table
videos: null # the folder that relative paths start from; by default the table's own
