"""Iterable pipes."""

from dataloader2._core.torch_imports import (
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
from dataloader2.datapipes.iter.blocks.indexed import BlockSharder, GlobalShuffler
from dataloader2.datapipes.iter.blocks.mixture import Mixture
from dataloader2.datapipes.iter.blocks.packing import Packer
from dataloader2.datapipes.iter.files.decompress import Bz2FileLoader, Decompressor, Extractor, XzFileLoader
from dataloader2.datapipes.iter.files.remote import FSSpecFileLister, FSSpecFileOpener
from dataloader2.datapipes.iter.files.tar import TarArchiveLoader
from dataloader2.datapipes.iter.files.webdataset import ShardExpander, WebDataset
from dataloader2.datapipes.iter.files.zip import ZipArchiveLoader
from dataloader2.datapipes.iter.rows.reader import RowReader
from dataloader2.datapipes.iter.text.lines import LineReader, ParagraphAggregator
from dataloader2.datapipes.iter.text.parsers import CSVDictParser, CSVParser, JsonParser
from dataloader2.datapipes.iter.transform.bucketing import BucketBatcher, InBatchShuffler, MaxTokenBucketizer
from dataloader2.datapipes.iter.transform.cache import InMemoryCacheHolder
from dataloader2.datapipes.iter.transform.columns import Dropper, Flattener, Rows2Columnar, Slicer
from dataloader2.datapipes.iter.transform.counting import Cycler, Enumerator, Header, LengthSetter, Repeater
from dataloader2.datapipes.iter.transform.joining import IterKeyZipper, MapKeyZipper
from dataloader2.datapipes.iter.transform.mapping import BatchMapper, FlatMapper, IndexAdder
from dataloader2.datapipes.iter.transform.mixing import MultiplexerLongest, SampleMultiplexer, ZipperLongest
from dataloader2.datapipes.iter.transform.splitting import RandomSplitter, UnZipper
from dataloader2.datapipes.iter.transform.threadpool import ThreadPoolMapper
from dataloader2.datapipes.iter.util.converter import MapToIterConverter
from dataloader2.datapipes.iter.util.distributed import FullSync
from dataloader2.datapipes.iter.util.prefetcher import PinMemory, Prefetcher
from dataloader2.datapipes.iter.util.sharding import RoundRobinDemultiplexer, ShardingRoundRobinDispatcher

__all__ = [
    "BatchMapper",
    "Batcher",
    "BlockSharder",
    "BucketBatcher",
    "Bz2FileLoader",
    "CSVDictParser",
    "CSVParser",
    "Collator",
    "Concater",
    "Cycler",
    "Decompressor",
    "Demultiplexer",
    "Dropper",
    "Enumerator",
    "Extractor",
    "FSSpecFileLister",
    "FSSpecFileOpener",
    "FileLister",
    "FileOpener",
    "Filter",
    "FlatMapper",
    "Flattener",
    "Forker",
    "FullSync",
    "GlobalShuffler",
    "Grouper",
    "Header",
    "InBatchShuffler",
    "InMemoryCacheHolder",
    "IndexAdder",
    "IterDataPipe",
    "IterKeyZipper",
    "IterableWrapper",
    "JsonParser",
    "LengthSetter",
    "LineReader",
    "MapKeyZipper",
    "MapToIterConverter",
    "Mapper",
    "MaxTokenBucketizer",
    "Mixture",
    "Multiplexer",
    "MultiplexerLongest",
    "Packer",
    "ParagraphAggregator",
    "PinMemory",
    "Prefetcher",
    "RandomSplitter",
    "Repeater",
    "RoundRobinDemultiplexer",
    "RowReader",
    "Rows2Columnar",
    "SampleMultiplexer",
    "Sampler",
    "ShardExpander",
    "ShardingFilter",
    "ShardingRoundRobinDispatcher",
    "Shuffler",
    "Slicer",
    "StreamReader",
    "TarArchiveLoader",
    "ThreadPoolMapper",
    "UnBatcher",
    "UnZipper",
    "WebDataset",
    "XzFileLoader",
    "ZipArchiveLoader",
    "Zipper",
    "ZipperLongest",
]
