"""The text that records where a result's task files came from. Store format 1 fixes its three forms:

official
drawn for patch set PATCH_SET_ID, seed SEED
DIRECTORY

For a validation split, SEED is followed by ", validation".
"""

import re
from dataclasses import dataclass
from typing import Literal

from hpdask.store.patch_sets import PatchSet

OFFICIAL_ORIGIN = "official"

_SAMPLED_TEMPLATE = "drawn for patch set {patch_set_id}, seed {seed}"

_SAMPLED_PATTERN = re.compile(_SAMPLED_TEMPLATE.format(patch_set_id="(?P<patch_set_id>[0-9a-f]+)", seed=".+"))

_VALIDATION_SUFFIX = ", validation"

_PATCH_SET_ID_LENGTH = 8


@dataclass(frozen=True)
class TaskOrigin:
    kind: Literal["official", "sampled", "directory"]
    patch_set_id: str | None = None  # set for sampled tasks only
    is_validation: bool = False


def get_patch_set_id(patch_set: PatchSet) -> str:
    """Return the prefix of `patch_set.digest` that identifies it in a task origin."""
    return patch_set.digest[:_PATCH_SET_ID_LENGTH]


def format_sampled_origin(patch_set: PatchSet, seed: int) -> str:
    return _SAMPLED_TEMPLATE.format(patch_set_id=get_patch_set_id(patch_set), seed=seed)


def format_validation_origin(patch_set: PatchSet, seed: int) -> str:
    return format_sampled_origin(patch_set, seed) + _VALIDATION_SUFFIX


def parse_task_origin(text: str) -> TaskOrigin:
    if text == OFFICIAL_ORIGIN:
        return TaskOrigin("official")
    if match := _SAMPLED_PATTERN.fullmatch(text):
        return TaskOrigin("sampled", match["patch_set_id"], is_validation=text.endswith(_VALIDATION_SUFFIX))
    return TaskOrigin("directory")
