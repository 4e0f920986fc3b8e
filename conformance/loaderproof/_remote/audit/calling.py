"""Call the user's factory as a rank of torchrun would."""

import ast
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from loaderproof._adapters.loading import AdapterError
from loaderproof._remote.audit.program import SEED, AuditProgram, Typed
from loaderproof_reports._text import nearest

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def join_group(program: AuditProgram, index: int, port: int) -> None:
    node, local_rank = divmod(index, local_size := program.ranks // program.plan.nodes)
    places = {"RANK": index, "ROLE_RANK": index, "LOCAL_RANK": local_rank, "GROUP_RANK": node}
    sizes = {"WORLD_SIZE": program.ranks, "ROLE_WORLD_SIZE": program.ranks, "LOCAL_WORLD_SIZE": local_size}
    sizes["GROUP_WORLD_SIZE"] = program.plan.nodes
    os.environ.update({name: str(value) for name, value in (places | sizes).items()}, ROLE_NAME="default")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ.update(
        TORCHELASTIC_RUN_ID="audit", TORCHELASTIC_RESTART_COUNT="0", TORCHELASTIC_MAX_RESTARTS="0"
    )
    os.environ["ACCELERATE_USE_CPU"] = "true"  # or Accelerate, finding no GPU, ignores the other ranks
    sys.argv = [program.factory.rpartition(":")[0]]  # a script may parse its arguments as it is imported

    # The checking process finds hangs; gloo must not end one first with an error of its own.
    store, never = (program.folder / "store").as_uri(), timedelta(hours=12)
    dist.init_process_group("gloo", store, never, world_size=program.ranks, rank=index)
    start = dist.init_process_group

    def unless_started(*args: Any, **kwargs: Any) -> None:
        """A script that starts the group itself, with any backend, gets the one that is there."""
        if not dist.is_initialized():
            start(*args, **kwargs)

    for module in (dist, dist.distributed_c10d):
        vars(module)["init_process_group"] = unless_started


def arguments_for(
    factory: Callable[..., Any], program: AuditProgram, rank: int
) -> tuple[dict[str, Any], set[str]]:
    """What to call it with, and the names that it spells out. Raises AdapterError."""
    if not callable(factory):
        raise AdapterError(
            f"{program.factory} is a {type(factory).__name__}; name a function that returns it."
        )
    signature = inspect.signature(factory)
    every = signature.parameters.values()
    named = {each.name: each for each in every if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in every)
    offered = {"rank": rank, "world_size": program.plan.world_size, "num_workers": program.plan.workers}
    given = {name: value for name, value in (offered | {"seed": SEED}).items() if takes_any or name in named}
    for name, value in program.args.items():
        if name not in named and not takes_any:
            if program.lenient:
                continue
            raise AdapterError(f"{program.factory} takes no {name!r}{nearest(name, list(named))}")
        given[name] = _parsed(value, named.get(name)) if isinstance(value, Typed) else value
    _require(named, given, program.factory)
    return given, set(named)


def _require(named: Mapping[str, inspect.Parameter], given: Mapping[str, Any], factory: str) -> None:
    for name, parameter in named.items():
        if name not in given and parameter.default is parameter.empty:
            raise AdapterError(f"{factory} needs {name!r}; give it with --arg {name}=VALUE.")


def _parsed(text: str, parameter: inspect.Parameter | None) -> Any:
    if parameter is not None:
        annotation = str(getattr(parameter.annotation, "__name__", parameter.annotation))
        kinds = {word.strip().rpartition(".")[2] for word in annotation.split("|")} - {"None"}
        if kinds == {"Path"} or isinstance(parameter.default, Path):
            return Path(text)
        if "str" in kinds or isinstance(parameter.default, str):
            return str(text)
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return str(text)
