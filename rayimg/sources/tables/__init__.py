"""This package reads the cells of tables: in memory, or in Parquet and Arrow files."""
