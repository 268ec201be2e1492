"""Programs of `torch.export`: loading a .pt2 file, and the batch sizes that a program accepts."""

import sys
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpdask.errors import HpdaskError, make_missing_extra_error, translate_read_errors
from hpdask.patches.batch_options import Device
from hpdask.patches.eval_mode import is_module

if TYPE_CHECKING:
    from torch.nn import Module

EXPORTED_SUFFIX = ".pt2"


def load_exported_module(path: Path, device: Device | None) -> "Module":
    """Return the module of the program that `torch.export.save` wrote to `path`."""
    with translate_read_errors(path), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise HpdaskError(f"cannot load {path}: it is damaged, or torch.export.save did not write it")
    try:
        import torch.export.passes
    except ModuleNotFoundError:
        raise make_missing_extra_error(f"loading {path}", "torch") from None
    try:
        program = torch.export.load(path)
        if device is not None:  # `Module.to` moves neither constants nor the devices that the graph names
            program = torch.export.passes.move_to_device_pass(program, torch.device(device))
        return program.module()
    except Exception as error:
        raise HpdaskError(f"cannot load {path} as an exported program: {type(error).__name__}: {error}") from None


def unwrap_program(model: Any) -> Any:
    """Return the module of an `ExportedProgram`, which cannot be called itself, or else `model`."""
    export_package = sys.modules.get("torch.export")
    return model.module() if export_package and isinstance(model, export_package.ExportedProgram) else model


def get_batch_size_limits(model: Any) -> tuple[int, int]:
    """Return the smallest and largest batch size that `model` accepts. Only an exported module has limits."""
    minimum = 1
    maximum = sys.maxsize
    if is_module(model) and hasattr(model, "range_constraints"):
        inputs = [node.meta.get("val") for node in model.graph.find_nodes(op="placeholder")]
        if len(inputs) != 1 or not getattr(inputs[0], "shape", None):
            raise HpdaskError("an exported program must have one input, a batch of patches")
        batch_size = inputs[0].shape[0]
        if isinstance(batch_size, int):
            return batch_size, batch_size
        if bounds := model.range_constraints.get(batch_size.node.expr):
            # A dynamic axis has a lower bound of 2 by default, which torch does not enforce.
            minimum = int(bounds.lower) if bounds.lower > 2 else 1
            maximum = int(min(bounds.upper, maximum))
    return minimum, maximum
