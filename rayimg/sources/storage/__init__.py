"""This package fetches ranges of bytes from disks, web servers and buckets."""
