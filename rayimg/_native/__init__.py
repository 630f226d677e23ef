"""All of rayimg's C: one library with no Python in it, and a folder of sources and bindings for each job."""
