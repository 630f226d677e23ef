"""Slice an event camera's events, IMU samples and frames together, and cache the slices.

>>> sliced = rayimg.events.SlicedDataset(["walk"], rayimg.events.SliceByTime(200_000))
>>> (events, imu, images), poses = sliced[0]
"""

from rayimg.events.cache import CachedDataset
from rayimg.events.frames import ToFrame, ToVoxelGrid
from rayimg.events.recording import Recording, open
from rayimg.events.sliced import SlicedDataset
from rayimg.events.slicers import SliceAtTimePoints, SliceByEventCount, SliceByTime
from rayimg.events.table import load

__all__ = [
    "CachedDataset",
    "Recording",
    "SliceAtTimePoints",
    "SliceByEventCount",
    "SliceByTime",
    "SlicedDataset",
    "ToFrame",
    "ToVoxelGrid",
    "load",
    "open",
]
