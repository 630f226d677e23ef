"""WebDataset: tars in which the files of a sample share a key."""

from rayimg.layouts.registry import Candidate, Dataset, Layout, register


class WebDataset(Layout):
    name = "webdataset"
    known_by = "tars whose samples each have a picture and a sidecar under one key"

    def find(self, candidate: Candidate) -> Dataset | None:
        if candidate.options.layout != self.name:
            return None
        return Dataset(candidate.lister.list(candidate.source), candidate.options)


register(WebDataset())
