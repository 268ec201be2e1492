"""Keeping torch modules in eval mode while they describe patches, and restoring their modes afterwards.

In training mode dropout is active, and BatchNorm updates its statistics from the test patches. A
DistributedDataParallel wrapper waits for the other ranks even in eval mode, so its communication is disabled too.
"""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from hpdask.errors import HpdaskError

if TYPE_CHECKING:
    from torch.nn import Module

#: The Python module that defines `torch.nn.Module` and its global hooks.
_TORCH_MODULE_NAME = "torch.nn.modules.module"

# A compiled module warns about any global hook. This module's hook is active only while compilation is off.
warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")


def is_module(value: object) -> bool:
    """Return True for a `torch.nn.Module`. This never imports torch, and is safe while torch is being imported."""
    torch_module = sys.modules.get(_TORCH_MODULE_NAME)
    if torch_module is None:
        return False
    module_class = vars(torch_module).get("Module")
    return module_class is not None and issubclass(type(value), module_class)


def _set_mode(module: "Module", training: bool) -> None:
    try:
        module.train(training)
    except NotImplementedError:  # a `torch.export` module, whose mode is fixed in its graph
        for submodule in module.modules():
            submodule.training = training


def _is_training_node(node: Any) -> bool:
    """Return True if a graph's `node` is an operator that eval mode would have disabled."""
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return False
    parameter_names = [parameter.name for parameter in schema.arguments]
    arguments = dict(zip(parameter_names, node.args, strict=False)) | node.kwargs
    is_training = any(arguments.get(name) for name in ("train", "training", "use_input_stats"))
    if "_norm" in schema.name:  # without running statistics, both modes use those of the input
        return is_training and arguments.get("running_mean") is not None
    if "bernoulli" in schema.name:  # stochastic depth, or a decomposed dropout
        return True
    return bool(arguments.get("dropout_p")) or (is_training and arguments.get("p") != 0)


def _check_graph_mode(module: "Module") -> None:
    """Raise for a `torch.export` graph that was traced in training mode, which no later call can change."""
    if not isinstance(module, sys.modules["torch"].fx.GraphModule):
        return
    for node in module.graph.nodes:
        if _is_training_node(node):
            raise HpdaskError(
                f"the model was exported in training mode, so its {node.target} cannot be disabled; "
                f"call eval() before torch.export.export"
            )


class EvalModeGuard:
    """Puts modules into eval mode. Their original modes are restored when `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        # Weak, since a function may build a new network for every batch.
        self._modules: WeakValueDictionary[int, Module] = WeakValueDictionary()
        self._original_modes: dict[int, bool] = {}  # keyed by `id(module)`, as `_modules` is
        self._original_reducer_flags: WeakKeyDictionary[Module, bool] = WeakKeyDictionary()
        self.has_watched = False
        stack.callback(self._restore_modes)

    @property
    def has_seen_module(self) -> bool:
        return bool(self._original_modes)

    def _disable_communication(self, module: "Module") -> None:
        """Make a DistributedDataParallel wrapper only call its module, and leave its state in step with other ranks.

        `no_sync` would still broadcast buffers, and a wrapper inside a user's function cannot be replaced.
        """
        if isinstance(module, sys.modules["torch"].nn.parallel.DistributedDataParallel):
            self._original_reducer_flags[module] = module._use_python_reducer
            module._use_python_reducer = True

    def _restore_modes(self) -> None:
        for wrapper, flag in self._original_reducer_flags.items():
            wrapper._use_python_reducer = flag
        for root in list(self._modules.values()):
            for module in root.modules():  # `train` is recursive, so parents must precede their children
                if id(module) in self._modules and module.training != self._original_modes[id(module)]:
                    _set_mode(module, self._original_modes[id(module)])

    def set_eval_mode(self, module: "Module") -> None:
        if id(module) in self._modules and not module.training:
            return
        for submodule in module.modules():
            if id(submodule) not in self._modules:
                _check_graph_mode(submodule)
                self._disable_communication(submodule)
                self._modules[id(submodule)] = submodule
                self._original_modes[id(submodule)] = submodule.training
        _set_mode(module, False)

    def _trace_call(self, frame: FrameType, event: str, _: object) -> None:
        """Detect a call of a module's method on a tensor.

        No hook fires for a direct call such as `network.encode(batch)`, or if the function itself imports torch.
        """
        code = frame.f_code
        if event != "call" or not code.co_argcount or code.co_name.startswith("__"):
            return
        variables = frame.f_locals
        module = variables.get(code.co_varnames[0])
        if not is_module(module) or frame.f_globals.get("__name__") == _TORCH_MODULE_NAME:
            return
        tensor_class = sys.modules["torch"].Tensor
        is_initialized = "training" in vars(module)
        # A wrapper's method receives its tensors in `*args`.
        values = (item for value in variables.values() for item in (value if type(value) is tuple else [value]))
        if is_initialized and any(isinstance(value, tensor_class) for value in values):
            self.set_eval_mode(module)

    @contextmanager
    def watch_calls(self) -> Iterator[None]:
        """Put every module that this thread runs into eval mode, before its forward pass."""
        thread_id = threading.get_ident()

        def handle_forward(module: "Module", _: object) -> None:
            if threading.get_ident() == thread_id:  # the hook is global, and another thread may be training
                self.set_eval_mode(module)

        with ExitStack() as stack:
            if torch_module := sys.modules.get(_TORCH_MODULE_NAME):
                stack.enter_context(torch_module.register_module_forward_pre_hook(handle_forward))
            if "torch._dynamo" in sys.modules:  # a compiled graph fires no hook, and may be fixed in training mode
                stack.enter_context(sys.modules["torch"].compiler.set_stance("force_eager"))
            if not self.has_watched:  # tracing is slow, so only the first call is traced
                self.has_watched = True
                stack.callback(sys.setprofile, sys.getprofile())
                sys.setprofile(self._trace_call)
            yield
