"""A stand-in for a CUDA device, which finds tensors that were left on the wrong side.

Inside ``with pretending() as device:`` torch seems to have one GPU. All sums are still done by the
CPU, but `device` remembers which memory would be on the GPU, and refuses what CUDA refuses:

- an operation on both host and device tensors;
- handing a device tensor to NumPy;
- indexing a host tensor with a device tensor;
- drawing from a generator of the other side;
- device lengths for a packed sequence.

It also counts copies to the device in `device.uploads`, and in `device.waits` the times that the
host needs a result from it.

A pass here is no claim about a real GPU. These are not modelled:

- CUDA's kernels: their rounding, repeatability, random numbers, speed and supported types.
  Mixed precision follows the CPU's autocast, which treats some operations differently.
- Memory limits, pinned memory, streams, and a second device.
- Other threads and processes, and the backward pass.
- The steps inside a torch function. Only its arguments are checked, and its own waits are counted
  only if it is in `WAITING`. So the counts are lower bounds.
- Which operations accept a host scalar. Here all do, unless they stack it or write to it.
"""

import importlib
from contextlib import contextmanager
from weakref import WeakSet

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

HOST = torch.device("cpu")
DEVICE = torch.device("cuda", 0)

# torch's functions are known by name, so that `torch.equal` and `Tensor.equal` share a rule.
WAITING = {
    "__bool__",
    "__float__",
    "__index__",
    "__int__",
    "allclose",
    "equal",
    "item",
    "masked_select",
    "nonzero",
    "tolist",
    "unique",
}
# Setting `tensor.data`, and what `Module.to` asks before it does so.
BOOKKEEPING = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def is_cuda(device):
    return torch.device(device).type == "cuda"


def tensors_in(*values):
    """Yield the tensors among some values, however deeply they are nested."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)
        elif isinstance(value, dict):
            yield from tensors_in(*value.values())


def parts_of(index):
    """Split what stands between square brackets at its commas."""
    return index if isinstance(index, tuple) else (index,)


def is_array(part):
    """Whether a part of an index picks several entries, unlike a number or a slice."""
    if isinstance(part, torch.Tensor | np.ndarray):
        return part.ndim > 0
    return isinstance(part, list)


def scalars_may_mix(name):
    """Whether the operation reads a host tensor with no axes as a plain number."""
    return name not in ("cat", "stack")


def writes_in_place(name):
    return name.endswith("_") and not name.endswith("__")


class PretendDevice(TorchFunctionMode):
    """Sees each call to torch, and passes it to the rule for that function.

    A rule takes the function and its arguments. It raises, or makes the call on the CPU and notes
    which results are on the device.
    """

    def __init__(self):
        super().__init__()
        self.uploads = 0
        self.waits = 0
        # Memory is noted rather than tensors, so that a view is always on its base's side.
        self.storages = WeakSet()
        self.rules = {
            "__get__": self.read_attribute,
            "to": self.to,
            "type_as": self.to,
            "cpu": self.cpu,
            "cuda": self.cuda,
            "copy_": self.copy,
            "tensor": self.from_data,
            "as_tensor": self.from_data,
            "asarray": self.from_data,
            "new_tensor": self.new_tensor,
            "numpy": self.to_numpy,
            "__array__": self.to_numpy,
            "__getitem__": self.get_items,
            "__setitem__": self.set_items,
            "_pack_padded_sequence": self.pack_or_pad,
            "_pad_packed_sequence": self.pack_or_pad,
            "lstm": self.recur,
            "gru": self.recur,
        }

    def __torch_function__(self, func, types, args=(), kwargs=None):
        # torch switches the mode off in here, so the rules see ordinary CPU tensors.
        kwargs = kwargs or {}
        if func.__name__ in BOOKKEEPING:
            return func(*args, **kwargs)
        rule = self.rules.get(func.__name__, self.compute)
        return rule(func, *args, **kwargs)

    # Which side a tensor is on.

    def holds(self, tensor):
        return tensor.untyped_storage() in self.storages

    def place(self, result, on_device):
        """Note the side of the tensors in a result, and return it."""
        if on_device:
            for tensor in tensors_in(result):
                self.storages.add(tensor.untyped_storage())
        return result

    def read_attribute(self, getter, tensor):
        value = getter(tensor)
        if not self.holds(tensor):
            return value
        match getattr(getter.__self__, "__name__", None):
            case "device":
                return DEVICE
            case "is_cuda":
                return True
            case "is_cpu":
                return False
        # Gradients are made out of sight, so they are placed when they are first read.
        return self.place(value, on_device=True)

    # Crossing from one side to the other.

    def count_copy(self, from_device, to_device):
        if to_device and not from_device:
            self.uploads += 1
        if from_device and not to_device:
            self.waits += 1

    def send(self, tensor, from_device, to_device):
        """Return the tensor on a side. If it crosses over, it gets memory of its own."""
        self.count_copy(from_device, to_device)
        if from_device != to_device:
            tensor = tensor.clone()
        return self.place(tensor, to_device)

    def cpu(self, func, tensor, **options):
        return self.send(tensor, self.holds(tensor), to_device=False)

    def cuda(self, func, tensor, *args, **options):
        return self.send(tensor, self.holds(tensor), to_device=True)

    def to(self, func, tensor, *args, **options):
        """The destination is a device, or another tensor, or is left out."""
        from_device = self.holds(tensor)
        to_device = from_device
        if options.get("device") is not None:
            to_device = is_cuda(options["device"])
            options["device"] = HOST
        elif args and isinstance(args[0], torch.Tensor):
            to_device = self.holds(args[0])
        elif args and isinstance(args[0], str | torch.device):
            to_device = is_cuda(args[0])
            args = (HOST, *args[1:])
        return self.send(func(tensor, *args, **options), from_device, to_device)

    def copy(self, func, target, source, *args, **options):
        if isinstance(source, torch.Tensor):
            self.count_copy(self.holds(source), self.holds(target))
        return func(target, source, *args, **options)

    def from_data(self, func, data, *args, device=None, **options):
        from_device = isinstance(data, torch.Tensor) and self.holds(data)
        to_device = from_device if device is None else is_cuda(device)
        return self.send(func(data, *args, **options), from_device, to_device)

    def new_tensor(self, func, model, data, **options):
        options.setdefault("dtype", model.dtype)
        options.setdefault("device", DEVICE if self.holds(model) else HOST)
        return self.from_data(torch.tensor, data, **options)

    def to_numpy(self, func, tensor, *args, **options):
        if not self.holds(tensor):
            return func(tensor, *args, **options)
        if options.get("force"):
            self.waits += 1
            return func(tensor, *args, **options).copy()
        raise TypeError("A device tensor was handed to numpy. Call .cpu() on it first.")

    # Ordinary operations.

    def side_of(self, name, operands):
        """Return whether an operation runs on the device. Raise if its operands disagree."""
        tensors = list(tensors_in(operands))
        on_host = [tensor for tensor in tensors if not self.holds(tensor)]
        if len(on_host) == len(tensors):
            return False
        for tensor in on_host:
            is_written = tensor is tensors[0] and writes_in_place(name)
            if tensor.ndim > 0 or is_written or not scalars_may_mix(name):
                raise RuntimeError(
                    f"The tensors of {name} must be on the same device, but one of shape "
                    f"{tuple(tensor.shape)} was left on the host."
                )
        return True

    def compute(self, func, /, *args, **options):
        """The rule for every function that has none of its own."""
        name = func.__name__
        on_device = self.side_of(name, (args, options))
        if options.get("device") is not None:
            on_device = is_cuda(options["device"])
            if on_device:
                options["device"] = HOST
        check_generator(name, options.get("generator"), on_device)
        if on_device and name in WAITING:
            self.waits += 1
        return self.place(func(*args, **options), on_device)

    # Square brackets.

    def check_index(self, tensor, index):
        on_device = self.holds(tensor)
        for part in parts_of(index):
            part_on_device = isinstance(part, torch.Tensor) and self.holds(part)
            if not part_on_device:
                if on_device and is_array(part):
                    self.uploads += 1  # torch takes a host index across by itself.
            elif not is_array(part):
                self.waits += 1  # The host reads it as a number.
            elif not on_device:
                raise RuntimeError("A host tensor needs an index on the same device, the host.")
            elif part.dtype == torch.bool:
                self.waits += 1  # The host must learn how many entries the mask picks.

    def get_items(self, func, tensor, index):
        self.check_index(tensor, index)
        return self.place(func(tensor, index), self.holds(tensor))

    def set_items(self, func, tensor, index, value):
        self.check_index(tensor, index)
        if isinstance(value, torch.Tensor):
            if any(is_array(part) for part in parts_of(index)):
                self.side_of("an indexed assignment", (tensor, value))
            else:
                # Filling a slice is a plain copy, which may cross.
                self.count_copy(self.holds(value), self.holds(tensor))
        return func(tensor, index, value)

    # Packed sequences, whose lengths stay on the host wherever their data are.

    def pack_or_pad(self, func, data, lengths, *args):
        if self.holds(lengths):
            raise RuntimeError("The lengths of packed sequences belong on the host.")
        new_data, new_lengths = func(data, lengths, *args)
        return self.place(new_data, self.holds(data)), new_lengths

    def recur(self, func, data, second, *args):
        """The second argument is the first state, or for packed data the size of each step."""
        is_packed = isinstance(second, torch.Tensor) and not second.is_floating_point()
        operands = (data, args) if is_packed else (data, second, args)
        on_device = self.side_of(func.__name__, operands)
        return self.place(func(data, second, *args), on_device)


def check_generator(name, generator, on_device):
    if generator is not None and is_cuda(generator.device) != on_device:
        side = "device" if on_device else "host"
        raise RuntimeError(f"{name} draws on the {side}, with a generator of the other side.")


# The parts of torch that a mode does not see are patched instead.


def patch_discovery(patch):
    """Let torch find one GPU, but keep it away from CUDA's libraries."""
    patch.setattr(torch.cuda, "is_available", lambda: True)
    patch.setattr(torch.cuda, "device_count", lambda: 1)
    patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    patch.setattr(torch.backends.cudnn, "enabled", False)
    # In a CUDA build an optimiser would ask the accelerator for its stream. torch 2.4 has none.
    if hasattr(torch, "accelerator"):
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)


def patch_generators(patch):
    class Generator(torch.Generator):
        """A CPU generator that reports the device it was made for."""

        def __new__(cls, device=HOST):
            return super().__new__(cls)

        def __init__(self, device=HOST):
            self.side = torch.device(device)

        @property
        def device(self):
            return self.side

        def set_state(self, state):
            if state.is_cuda:
                raise TypeError("The state of a generator belongs on the host.")
            return super().set_state(state)

    patch.setattr(torch, "Generator", Generator)
    # Without a generator the device draws from the host's global one, so that is its state.
    patch.setattr(torch.cuda, "get_rng_state", lambda device=DEVICE: torch.get_rng_state())


def patch_autocast(patch):
    class Autocast(torch.autocast):
        def __init__(self, device_type, *args, **options):
            super().__init__("cpu", *args, **options)

    patch.setattr(torch, "autocast", Autocast)
    # Few processors can run oneDNN's LSTM in bfloat16.
    patch.setattr(torch.backends.mkldnn, "enabled", False)


def patch_saving(patch, device):
    """Let `pickle` and `torch.save` record a tensor's side, and loading put it back there."""

    def name_side(storage):
        return str(DEVICE if storage in device.storages else HOST)

    def restore(storage, side):
        if is_cuda(side):
            device.storages.add(storage)
            device.uploads += 1
        return storage

    patch.setattr(torch.serialization, "location_tag", name_side)
    patch.setattr(torch.serialization, "default_restore_location", restore)


def patch_grouping(patch):
    """Optimisers and gradient clipping ask C++ where tensors are, which would say the CPU."""
    group = torch._C._group_tensors_by_device_and_dtype

    def group_by_side(*args):
        groups = {}
        for (_, dtype), members in group(*args).items():
            first = next(tensors_in(members))
            groups[first.device, dtype] = members
        return groups

    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_side)


@contextmanager
def pretending():
    """Yield a new `PretendDevice`. Afterwards torch is as before, and every tensor on the host."""
    # The first optimiser imports this. Under the patches it would keep them in its tables.
    importlib.import_module("torch._dynamo")
    device = PretendDevice()
    with pytest.MonkeyPatch.context() as patch:
        patch_discovery(patch)
        patch_generators(patch)
        patch_autocast(patch)
        patch_saving(patch, device)
        patch_grouping(patch)
        with device:
            yield device
