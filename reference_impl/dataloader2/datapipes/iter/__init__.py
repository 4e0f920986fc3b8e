"""Iterable pipes."""

from dataloader2._torch import (
    Batcher,
    Collator,
    Concater,
    Demultiplexer,
    FileLister,
    FileOpener,
    Filter,
    Forker,
    Grouper,
    IterableWrapper,
    IterDataPipe,
    Mapper,
    Multiplexer,
    Sampler,
    ShardingFilter,
    Shuffler,
    StreamReader,
    UnBatcher,
    Zipper,
)
from dataloader2.datapipes.iter.util.converter import MapToIterConverter
from dataloader2.datapipes.iter.util.counting import Cycler, Enumerator, Header, LengthSetter, Repeater
from dataloader2.datapipes.iter.util.distributed import FullSync
from dataloader2.datapipes.iter.util.prefetcher import PinMemory, Prefetcher
from dataloader2.datapipes.iter.util.sharding import RoundRobinDemultiplexer, ShardingRoundRobinDispatcher
from dataloader2.datapipes.iter.util.threadpool import ThreadPoolMapper

__all__ = [
    "Batcher",
    "Collator",
    "Concater",
    "Cycler",
    "Demultiplexer",
    "Enumerator",
    "FileLister",
    "FileOpener",
    "Filter",
    "Forker",
    "FullSync",
    "Grouper",
    "Header",
    "IterDataPipe",
    "IterableWrapper",
    "LengthSetter",
    "MapToIterConverter",
    "Mapper",
    "Multiplexer",
    "PinMemory",
    "Prefetcher",
    "Repeater",
    "RoundRobinDemultiplexer",
    "Sampler",
    "ShardingFilter",
    "ShardingRoundRobinDispatcher",
    "Shuffler",
    "StreamReader",
    "ThreadPoolMapper",
    "UnBatcher",
    "Zipper",
]
