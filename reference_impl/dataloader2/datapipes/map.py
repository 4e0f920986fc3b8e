"""Map-style pipes."""

from dataloader2._torch import MapDataPipe, SequenceWrapper, map_pipes

Batcher = map_pipes.Batcher
Concater = map_pipes.Concater
Mapper = map_pipes.Mapper
Shuffler = map_pipes.Shuffler
Zipper = map_pipes.Zipper

__all__ = ["Batcher", "Concater", "MapDataPipe", "Mapper", "SequenceWrapper", "Shuffler", "Zipper"]
