"""replace_dp makes a loop when the last pipe is replaced by a wrapper of itself."""

from torchdata.dataloader2.graph import replace_dp, traverse_dps
from torchdata.datapipes.iter import IterableWrapper

old = IterableWrapper([0])
new = old.map(str)
replace_dp(traverse_dps(old), old, new)
if new.datapipe is not old:
    print(f"FAULT: the wrapper now reads from {'itself' if new.datapipe is new else 'another pipe'}")
