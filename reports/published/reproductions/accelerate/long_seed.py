"""set_seed hands its seed to np.random.seed, which refuses more than 32 bits."""

from accelerate.utils import set_seed

try:
    set_seed(2**63 - 1)
except ValueError as error:
    print(f"FAULT: set_seed(2**63 - 1) raised ValueError: {error}")
