"""Argument types of the public functions. A `type` statement is evaluated lazily, so nothing heavy is imported."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from hpdask.arguments import StrPath

if TYPE_CHECKING:
    import torch
    from distributed import Client
    from numpy.typing import ArrayLike
    from xarray import DataArray

#: `DataArray[image, patch, dim]`, `{sequence: {image: array[patches, dim]}}` or `{sequence: array[16, patches, dim]}`.
type DescriptorArrays = DataArray | Mapping[str, Mapping[str, ArrayLike] | ArrayLike]

#: A function of uint8 `[n, size, size]` patches, or a `torch.nn.Module`. It returns `[n, dim]`.
type Model = Callable[..., object]

#: A path, `"NAME=PATH"`, a stored name or arrays; or several of these, in a list or by name.
type Source = StrPath | DescriptorArrays | Sequence[Source] | Mapping[str, Source]

#: The same, where a model may stand in for any source.
type SourceOrModel = Source | Model | Sequence[SourceOrModel] | Mapping[str, SourceOrModel]

#: A built-in's name, `"NAME=module:function"` or a model; or several of these, in a list or by name.
type Describer = StrPath | Model | Sequence[Describer] | Mapping[str, Describer]

#: An address, a scheduler file or a connected client.
type Scheduler = StrPath | Client

type TorchDevice = str | torch.device

#: A dtype or its name, or True for the default dtype of the module's device.
type AutocastDtype = str | torch.dtype | bool
