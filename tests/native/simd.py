"""Holding the C library to fewer instructions than this processor has."""

from contextlib import contextmanager

from rayimg._native.library import SIMD_NAMES, limit_simd


@contextmanager
def limited_to(name):
    """With "none", libjpeg-turbo decodes every JPEG."""
    limit_simd(SIMD_NAMES.index(name))
    try:
        yield
    finally:
        limit_simd(len(SIMD_NAMES))
