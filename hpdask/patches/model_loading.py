"""Loading the callable that `module:function` or `file.py:function` names, from its current source."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hpdask.errors import HpdaskError, make_missing_extra_error


def _is_factory(value: object) -> bool:
    """Return True for a class, or for a function without parameters."""
    if inspect.isfunction(value):
        return not inspect.signature(value).parameters
    return inspect.isclass(value)


@dataclass(frozen=True)
class ImportPath:
    """The location of a user's model. It can be pickled, so that a worker can load the model itself."""

    module: str  # a dotted name, or the path of a .py file
    attribute: str
    directory: Path  # the client's working directory, which is searched first

    @staticmethod
    def is_valid(text: str) -> bool:
        module, _, attribute = text.rpartition(":")
        return bool(module) and all(part.isidentifier() for part in attribute.split("."))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`, for which `is_valid` is True."""
        module, _, attribute = text.rpartition(":")
        return cls(module, attribute, Path.cwd())

    def __str__(self) -> str:
        return f"{self.file or self.module}:{self.attribute}"

    @property
    def _is_file_path(self) -> bool:
        return self.module.endswith(".py")

    @property
    def file(self) -> Path | None:
        """The user's source file, or None for an installed module."""
        if self._is_file_path:
            return (self.directory / Path(self.module).expanduser()).resolve()
        path = self.directory.joinpath(*self.module.split(".")).with_suffix(".py")
        return path.resolve() if path.is_file() else None

    @property
    def _import_root(self) -> Path:
        """The directory that the module's sibling modules are imported from."""
        if self._is_file_path and self.file:
            return self.file.parent
        return self.directory

    def reset_import_state(self) -> None:
        """Remove sibling modules from `sys.modules`, and put their directory first in `sys.path`.

        A worker outlives a run, so it may have imported older versions of them.
        """
        import_root = self._import_root
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            is_sibling = path == import_root / f"{package}.py" or path.is_relative_to(import_root / package)
            if is_sibling and path.suffix == ".py" and package != "hpdask":
                del sys.modules[name]
        other_directories = [directory for directory in sys.path if directory != str(import_root)]
        sys.path[:] = [str(import_root), *other_directories]
        importlib.invalidate_caches()

    @contextmanager
    def make_importable(self) -> Iterator[None]:
        """Let the module import its sibling modules, as it could if it were run as a script."""
        import_root = str(self._import_root)
        sys.path.insert(0, import_root)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path.remove(import_root)

    def _find_source_file(self) -> Path | None:
        if self.file:
            return self.file
        spec = importlib.util.find_spec(self.module)
        return Path(spec.origin) if spec and spec.origin else None

    def compute_fingerprint(self) -> str | None:
        """Return the SHA-256 of the module's source as this process reads it, or None if it cannot be read."""
        with suppress(ImportError, OSError, ValueError), self.make_importable():
            if source_file := self._find_source_file():
                return hashlib.sha256(source_file.read_bytes()).hexdigest()
        return None

    def _execute_file(self, path: Path) -> types.ModuleType:
        """Execute `path` as a new module. An earlier import, or bytecode from the same second, may be stale."""
        name = path.stem if self._is_file_path else self.module
        module = types.ModuleType(name)
        module.__file__ = str(path)
        module.__package__ = name.rpartition(".")[0]
        previous_module = sys.modules.get(name)
        sys.modules[name] = module  # dataclasses and pickled checkpoints look the module up by name
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        finally:
            del sys.modules[name]
            if previous_module:
                sys.modules[name] = previous_module
        return module

    def _make_load_error(self, error: BaseException) -> HpdaskError:
        location = str(self)
        user_frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self.file)]
        if user_frames:
            location += f", line {user_frames[-1].lineno}"
        message = f"cannot load {location}: {type(error).__name__}: {error}"
        if getattr(error, "name", None) == "torch":
            message += f"; {make_missing_extra_error('it', 'torch')}"
        return HpdaskError(message)

    def load(self) -> Callable[..., Any]:
        """Return the callable. A class, or a function without parameters, is a factory that is called to create it."""
        try:
            model: Any = self._execute_file(self.file) if self.file else importlib.import_module(self.module)
            for attribute in self.attribute.split("."):
                model = getattr(model, attribute)
            if _is_factory(model):
                model = model()
        except (Exception, SystemExit) as error:
            raise self._make_load_error(error) from None
        if not callable(model):
            raise HpdaskError(f"{self} has type {type(model).__name__}; it must be a function or a torch.nn.Module")
        return model
