"""A state from a dataset of another size is loaded with no error, and samples are lost."""

import tempfile

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset


def write(size):
    folder = tempfile.mkdtemp()
    with MDSWriter(out=folder, columns={"id": "int"}) as writer:
        for number in range(size):
            writer.write({"id": number})
    return folder


def build(size):
    return StreamingDataLoader(StreamingDataset(local=write(size), batch_size=1, shuffle=True))


loader = build(23)
batches = iter(loader)
seen = [int(next(batches)["id"]) for _ in range(11)]
state = loader.state_dict()
list(batches)
resumed = build(31)
resumed.load_state_dict(state)
seen += [int(batch["id"]) for batch in resumed]
if lost := sorted(set(range(23)) - set(seen)):
    print(f"FAULT: the epoch ended with no error and without {lost}")
