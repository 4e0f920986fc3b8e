"""The mistake that users of MpDeviceLoader make: they expect it to shard, and leave the sampler out."""

from loaderproof import load_adapter


class NoSampler(type(load_adapter("torch-xla"))):
    name = "torch-xla-without-sampler"

    def arguments(self, setup):
        return super().arguments(setup) | {"sampler": None, "shuffle": setup.shuffle}
