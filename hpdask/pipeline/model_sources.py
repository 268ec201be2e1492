"""A model, applied to the stored patches, as a source of descriptors."""

import functools
import signal
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.execution.task_graph import MIB
from hpdask.patches.batch_options import BatchOptions
from hpdask.patches.checkpoints import Checkpoint
from hpdask.patches.model_loader import ModelLoader
from hpdask.patches.model_loading import ImportPath
from hpdask.patches.models import Model
from hpdask.protocol import IMAGES
from hpdask.protocol.patches import PATCH_SIZE
from hpdask.readers import precision, validation
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet, StripMetadata

_PROBE_PATCH_COUNT = 3

#: Held while a worker loads or runs a model, since the models of two runs may be one module instance.
_WORKER_LOCK = threading.Lock()


@dataclass(frozen=True)
class RemoteModel:
    """A model that each worker loads for itself, once for each `run_id`."""

    loader: ModelLoader
    batch_options: BatchOptions
    run_id: str
    fingerprint: str | None  # of the loader's files, when the run started

    @contextmanager
    def acquire_model(self) -> Iterator[Model]:
        """Yield the model with its checkpoint's weights. A worker outlives the run, so it must not retain them."""
        with _WORKER_LOCK:
            model, checkpoint = _load_on_worker(self)
            with checkpoint.apply_weights() if checkpoint else nullcontext():
                yield model


@functools.lru_cache(maxsize=1)
def _load_on_worker(remote_model: RemoteModel) -> tuple[Model, Checkpoint | None]:
    loader = remote_model.loader
    if isinstance(loader.model, ImportPath):
        loader.model.reset_import_state()
    with ExitStack() as stack:
        function, checkpoint = loader(remote_model.batch_options.device, stack)
    if remote_model.fingerprint and loader.compute_fingerprint() != remote_model.fingerprint:
        raise HpdaskError(f"the files of {loader.origin} changed while the workers were loading them; run again")
    return Model(function, remote_model.batch_options, ExitStack()), checkpoint


def start_model(function: Callable[..., object], batch_options: BatchOptions, stack: ExitStack) -> Model:
    """Prepare a model until `stack` closes. Ctrl-C stops it after one batch, and not after every running task.

    `function` is the model, or a ModelLoader.
    """
    if isinstance(function, ModelLoader):
        function, checkpoint = function(batch_options.device, stack)
        if checkpoint:
            stack.enter_context(checkpoint.apply_weights())
    model = Model(function, batch_options, stack)
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is threading.main_thread() and previous_handler is signal.default_int_handler:

        def handle_interrupt(*_: object) -> None:
            model.failure = HpdaskError("interrupted")
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, handle_interrupt)
        stack.callback(signal.signal, signal.SIGINT, previous_handler)
    return model


def estimate_strip_bytes(patch_count: int, dim: int) -> int:
    """Return the memory that describing one strip takes, without a model's own."""
    return 2 * patch_count * (PATCH_SIZE**2 + 8 * dim) + 8 * MIB


def _describe_pixels(
    model: Model | RemoteModel, read_pixels: Callable[[], np.ndarray], location: str, dim: int | None
) -> np.ndarray:
    """Return the model's validated rows, which must have `dim` columns if that is known."""
    model_context = model.acquire_model() if isinstance(model, RemoteModel) else nullcontext(model)
    with model_context as local_model, local_model.record_failure():
        local_model.dim = local_model.dim or dim
        rows = local_model.describe(read_pixels(), location)
        return validation.validate_rows(rows, lambda patch_index: f"{location}, patch {patch_index}")


def probe_dim(model: Model | RemoteModel, store: Store, sequence: str, strips: StripMetadata) -> int:
    """Return the model's output width, from the first patches of a sequence."""
    indices = range(min(_PROBE_PATCH_COUNT, strips.patch_count))
    read_pixels = functools.partial(patch_sets.read_strip, store, strips, 0, indices)
    return _describe_pixels(model, read_pixels, f"sequence {sequence}, image {IMAGES[0]}", None).shape[1]


@dataclass(frozen=True)
class ModelSource:
    """Implements DescriptorSource."""

    model: Model | RemoteModel
    dim: int
    store: Store
    strips: Mapping[str, StripMetadata]
    run_id: str  # part of every fingerprint, since the model may have changed since any other run
    origin = None

    @classmethod
    def from_patch_set(cls, model: Model | RemoteModel, dim: int, patch_set: PatchSet) -> "ModelSource":
        return cls(model, dim, patch_set.store, patch_set.sequences, uuid.uuid4().hex)

    def select_sequence(self, sequence: str) -> "ModelSource":
        """Return a source of one sequence, which stays small when it is pickled into a graph."""
        return replace(self, strips={sequence: self.strips[sequence]})

    @property
    def overhead_images(self) -> int:
        patch_count = max(strips.patch_count for strips in self.strips.values())
        strip_bytes = estimate_strip_bytes(patch_count, self.dim) + self.model.batch_options.estimate_memory(
            patch_count
        )
        return 2 * len(IMAGES) + strip_bytes // (4 * patch_count * self.dim)

    def list_sequences(self) -> list[str]:
        return list(self.strips)

    def compute_fingerprint(self, sequence: str) -> str:
        return self.strips[sequence].make_fingerprint(self.run_id)

    def estimate_shape(self, sequence: str) -> tuple[int, int]:
        return self.strips[sequence].patch_count, self.dim

    def read_sequence(self, sequence: str) -> np.ndarray:
        images = []
        for image_index, image in enumerate(IMAGES):
            read_pixels = functools.partial(patch_sets.read_strip, self.store, self.strips[sequence], image_index)
            images.append(_describe_pixels(self.model, read_pixels, f"sequence {sequence}, image {image}", self.dim))
        return precision.stack_images(images)


def open_model_source(
    function: Callable[..., object], store: Store, batch_options: BatchOptions, stack: ExitStack
) -> ModelSource:
    """Start a model in this process, until `stack` closes."""
    patch_set = patch_sets.require_patch_set(store)
    model = start_model(function, batch_options, stack)
    sequence, strips = next(iter(patch_set.sequences.items()))
    return ModelSource.from_patch_set(model, probe_dim(model, store, sequence, strips), patch_set)


def probe_model_source(loader: ModelLoader, store: Store, batch_options: BatchOptions) -> ModelSource:
    """Return a source that knows the model's output width, and does not keep the model in memory."""
    with ExitStack() as stack:
        source = open_model_source(loader, store, batch_options, stack)
    return replace(source, model=RemoteModel(loader, batch_options, source.run_id, fingerprint=None))
