"""A model and its checkpoint, which are loaded only when they run."""

import gc
import hashlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpdask.hashing import compute_digest
from hpdask.patches.batch_options import Device
from hpdask.patches.checkpoints import Checkpoint
from hpdask.patches.exported_programs import load_exported_module, unwrap_program
from hpdask.patches.model_loading import ImportPath


def _hash_file(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@dataclass(frozen=True)
class ModelLoader:
    """Loads a model when it is called. Unless the model is in memory, it can be pickled for a worker."""

    model: ImportPath | Path | Callable[..., object]  # a Path is that of an exported program
    weights_path: Path | None = None

    @property
    def is_in_memory(self) -> bool:
        return not isinstance(self.model, ImportPath | Path)

    @property
    def origin(self) -> str | None:
        if self.is_in_memory:
            return None
        return f"model {self.model} with weights {self.weights_path}" if self.weights_path else f"model {self.model}"

    def compute_fingerprint(self) -> str | None:
        """Return a digest of the files as this process reads them, or None if one of them cannot be read."""
        assert isinstance(self.model, ImportPath | Path)
        digests = [_hash_file(self.model) if isinstance(self.model, Path) else self.model.compute_fingerprint()]
        if self.weights_path:
            digests.append(_hash_file(self.weights_path))
        return compute_digest(digests) if all(digests) else None

    def __call__(self, device: Device | None, stack: ExitStack) -> tuple[Callable[..., Any], Checkpoint | None]:
        """Return the model, and its checkpoint if it has one. Its sibling modules are importable within `stack`."""
        if isinstance(self.model, Path) or (self.weights_path and not self.is_in_memory):
            gc.collect()  # the previous model of a sweep is in reference cycles, and its tensors trigger no collection
        if isinstance(self.model, Path):
            model = load_exported_module(self.model, device)
        elif isinstance(self.model, ImportPath):
            stack.enter_context(self.model.make_importable())
            model = unwrap_program(self.model.load())
        else:
            model = unwrap_program(self.model)
        return model, Checkpoint.from_path(self.weights_path, model) if self.weights_path else None
