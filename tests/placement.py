"""CUDA's rules about where tensors lie, enforced on the CPU. It says nothing of CUDA's kernels."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda")
FOLLOW_THE_FIRST = "copy_", "new_tensor", "view_as", "expand_as"
MAY_CROSS = *FOLLOW_THE_FIRST, "__set__", "_has_compatible_shallow_copy_type"


def is_on_gpu(x):
    return getattr(x.untyped_storage(), "on_gpu", False)


def tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


class Placement(TorchFunctionMode):
    """Tensors sent to `cuda` stay on the CPU with a mark, which their results inherit."""

    operations = 0  # on marked tensors

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            name = function.__self__.__name__
        given = tensors((args, kwargs))
        on_gpu = any(map(is_on_gpu, given))
        if on_gpu and name in ("device", "is_cpu", "is_cuda"):
            return {"device": CUDA, "is_cpu": False, "is_cuda": True}[name]
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("a GPU tensor cannot be an array")

        if name in ("to", "cpu"):
            result, on_gpu = self._moved(name, *args, **kwargs)
        else:
            if on_gpu:
                self._check(name, args, given)
            if name in FOLLOW_THE_FIRST:
                on_gpu = is_on_gpu(args[0])
            if kwargs.get("device"):
                on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            result = function(*args, **kwargs)
        self.operations += on_gpu
        for x in tensors(result) if on_gpu else ():
            x.untyped_storage().on_gpu = True
        return result

    @staticmethod
    def _moved(name, x, *args, **kwargs):
        device, dtype, *_ = (
            ("cpu", None) if name == "cpu" else torch._C._nn._parse_to(*args, **kwargs)
        )
        if like := tensors(args):
            device = CUDA if is_on_gpu(like[0]) else "cpu"
        on_gpu = torch.device(device).type == "cuda" if device else is_on_gpu(x)
        return x.to(dtype or x.dtype, copy=on_gpu != is_on_gpu(x)), on_gpu

    @staticmethod
    def _check(name, args, given):
        """Only scalars, indices into a GPU tensor, and plain copies may cross."""
        if name in ("__getitem__", "__setitem__"):
            given = tensors((args[0], args[2:])) if tensors(args[1]) else []
            if given and not is_on_gpu(args[0]):
                raise RuntimeError("a CPU tensor is indexed with one on the GPU")
        if name not in MAY_CROSS and any(x.dim() and not is_on_gpu(x) for x in given):
            raise RuntimeError(f"{name} has tensors on both devices")
