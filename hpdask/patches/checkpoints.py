"""Reading a checkpoint's state dict, and loading it into a module for the duration of a context."""

import copy
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpdask.errors import HpdaskError, translate_read_errors
from hpdask.option_names import format_option
from hpdask.patches.eval_mode import is_module

if TYPE_CHECKING:
    from torch.nn import Module

#: What DataParallel, DistributedDataParallel and `torch.compile` add to a key, around a network or a part of it.
_WRAPPER_PREFIX = re.compile(r"(?<![^.])(module|_orig_mod)\.")


def _remove_wrapper_prefixes(key: object) -> str:
    return _WRAPPER_PREFIX.sub("", str(key))


def _format_keys(keys: Collection[object]) -> str:
    text = ", ".join(map(repr, list(keys)[:3]))
    return f"{text} and {len(keys) - 3} more" if len(keys) > 3 else text


def _read_file(path: Path) -> Any:
    import torch

    with translate_read_errors(path), path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises almost any type
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            if isinstance(error, pickle.UnpicklingError):  # its message is advice to disable weights_only
                match = re.search(r"GLOBAL (\S+)", str(error))
                reason = f"it holds a {match[1]}" if match else "it is damaged, or holds other objects than tensors"
            raise HpdaskError(
                f"cannot load {path} with weights_only=True: {reason}; save it as torch.save(module.state_dict(), path)"
            ) from None


def _find_state_dicts(content: object, module_keys: set[str], location: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each nested mapping that has a tensor for one of `module_keys`, with its subscripts as a location."""
    import torch

    if not isinstance(content, Mapping):
        return
    if any(torch.is_tensor(value) and _remove_wrapper_prefixes(key) in module_keys for key, value in content.items()):
        yield location or "the top level", content
    for key, value in content.items():
        yield from _find_state_dicts(value, module_keys, f"{location}[{key!r}]")


def _rename_keys(state_dict: Mapping[str, Any], module_keys: Collection[str]) -> Mapping[str, Any]:
    """Return `state_dict` with the wrapper prefixes that `module_keys` have, if that is unambiguous."""
    module_keys_by_bare_key = {_remove_wrapper_prefixes(key): key for key in module_keys}
    renamed = {
        module_keys_by_bare_key.get(_remove_wrapper_prefixes(key), key): value for key, value in state_dict.items()
    }
    is_one_to_one = len(renamed) == len(state_dict) and len(module_keys_by_bare_key) == len(module_keys)
    # The original also has the versions of its layers, in an attribute.
    return renamed if is_one_to_one and list(renamed) != list(state_dict) else state_dict


@dataclass(frozen=True)
class Checkpoint:
    """The state dict in the file `path`, with the keys of `module`."""

    path: Path
    module: "Module"
    state_dict: Mapping[str, Any]

    @classmethod
    def from_path(cls, path: Path, module: Any) -> "Checkpoint":
        if not is_module(module):
            raise HpdaskError(f"{format_option('weights')} is for a torch.nn.Module, and this model is a function")
        content = _read_file(path)
        module_keys = list(module.state_dict())
        candidates = dict(_find_state_dicts(content, set(map(_remove_wrapper_prefixes, module_keys))))
        if len(candidates) > 1:
            raise HpdaskError(
                f"{path} has several state dicts for this model, at {' and '.join(candidates)}; "
                f"save the one to score in a file of its own"
            )
        if not candidates:
            is_mapping = isinstance(content, Mapping)
            description = f"the keys {_format_keys(content)}" if is_mapping else f"a {type(content).__name__}"
            raise HpdaskError(
                f"{path} has no state dict with the model's keys ({_format_keys(module_keys) or 'it has none'}); "
                f"it holds {description}"
            )
        (state_dict,) = candidates.values()
        return cls(path, module, _rename_keys(state_dict, module_keys))

    @contextmanager
    def apply_weights(self) -> Iterator[None]:
        """Load the state dict into the module, strictly, and restore the module's own weights on exit.

        A copy of the module would not do: its closures and compiled methods would still use the original's weights.
        """
        from torch.nn.parameter import is_lazy

        original_state = copy.deepcopy(self.module.state_dict())
        for key in [key for key, value in original_state.items() if is_lazy(value)]:
            del original_state[key]  # it has no value to restore
        try:
            try:
                self.module.load_state_dict(self.state_dict, strict=True)
            except Exception as error:  # a module's own hooks may raise any type
                raise HpdaskError(f"{self.path} does not fit the model: {' '.join(str(error).split())}") from None
            yield
        finally:
            self.module.load_state_dict(original_state, strict=False)
