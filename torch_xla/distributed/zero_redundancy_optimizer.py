"""ZeRO-1: each replica has the whole model, and a share of the optimizer's state."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT
from torch.utils.hooks import RemovableHandle

from torch_xla._internal.replicas import shares
from torch_xla._internal.replicas.group import Group, Groups

_FORMAT_VERSION = 1
_DEFAULT_BUCKET_MB = 4
_NOT_ELEMENTWISE = ("Adafactor", "LBFGS", "Muon")

_Pair = tuple[Tensor, Tensor]
"""A parameter and this replica's share of its rows."""


class ZeroRedundancyOptimizer(Optimizer):
    """Runs `optimizer_class(..., **defaults)` on this replica's share of each parameter's rows.

    `step` averages the gradients, clips them, updates the shares and gathers the parameters. The
    replicas must start with the same weights.

    Args:
        params: Parameters on the device, or groups of them.
        optimizer_class: One that treats each element alone, as SGD and Adam do.
        optimizer_dtype: Of the shares, and so of the state. By default float32.
        grad_clipping: Clips the whole gradient to the norm `max_norm`, by default 1.
        pin_layout: Has no bearing on any result.
        sharding_groups: Groups of replicas that each hold a model, and work apart.
        grad_norm_groups: Groups over which the norm is taken too, as for parts of one model.
        lazy_init: Leaves the call of `init_zero` to you.
        bucket_cap_mb_all_gather: How much one collective gathers. By default 4.
        bucket_cap_mb_reduce_scatter: How much one collective reduces. By default 4.
        use_grad_acc_hook: Gradients add up in `optimizer_dtype`, in each parameter's `main_grad`.
        save_master_weights: `state_dict` has the shares, and loading it restores the parameters.
        higher_cc_precision: Sums the replicas' gradients in `optimizer_dtype`.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        optimizer_dtype: torch.dtype | None = None,
        grad_clipping: bool = True,
        max_norm: float | None = None,
        pin_layout: bool = True,
        sharding_groups: Groups = None,
        grad_norm_groups: Groups = None,
        lazy_init: bool = False,
        bucket_cap_mb_all_gather: int = 0,
        bucket_cap_mb_reduce_scatter: int = 0,
        use_grad_acc_hook: bool = False,
        save_master_weights: bool = False,
        higher_cc_precision: bool = False,
        **defaults: Any,
    ) -> None:
        self.inited = False
        super().__init__(params, defaults)
        self.optimizer_class, self._options = optimizer_class, dict(defaults)
        self.optimizer_dtype = optimizer_dtype or torch.float32
        self.grad_clipping = grad_clipping
        self.max_norm = 1.0 if max_norm is None else max_norm
        self.sharding_groups = sharding_groups
        self._norm_groups = [Group.among(grad_norm_groups)] if grad_norm_groups else []
        self.bucket_cap_mb_all_gather = bucket_cap_mb_all_gather
        self.bucket_cap_mb_reduce_scatter = bucket_cap_mb_reduce_scatter
        self.use_grad_acc_hook = use_grad_acc_hook
        self.save_master_weights = save_master_weights
        self.higher_cc_precision = higher_cc_precision
        self.grad_norm: Tensor | None = None
        """The norm before the last clipping."""
        self._hooks: list[RemovableHandle] = []
        if not lazy_init:
            self.init_zero()

    @property
    def sharding_groups(self) -> Groups:
        """They can be changed until `init_zero`."""
        return self._sharding_groups

    @sharding_groups.setter
    def sharding_groups(self, groups: Groups) -> None:
        if self.inited:
            raise RuntimeError("sharding_groups cannot be changed after init_zero().")
        self._group, self._sharding_groups = Group.among(groups), groups
        self.local_rank, self.local_world_size = self._group.index, self._group.size

    def init_zero(self) -> None:
        """Takes the shares, and makes `base_optimizer` anew."""
        self.remove_hooks()
        groups = [self._shard_group(group) for group in self.param_groups]
        self.base_optimizer = self.optimizer_class(groups, **self._options)
        self.defaults = self.base_optimizer.defaults  # Schedulers look for a momentum there.
        _copy_options(self.base_optimizer, self)
        self.inited = True
        name = type(self.base_optimizer).__name__
        if name in _NOT_ELEMENTWISE and self._group.size > 1:
            warnings.warn(f"{name} updates a share otherwise than a whole parameter.", stacklevel=3)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if self.inited:
            added = self.param_groups.pop()  # It stays out if it is refused.
            self.base_optimizer.add_param_group(self._shard_group(added))
            self.param_groups.append(added)

    def _shard_group(self, group: dict[str, Any]) -> dict[str, Any]:
        for parameter in group["params"]:
            if not parameter.is_xla:
                raise ValueError(f'A parameter is on "{parameter.device}". Move the model first.')
            if shares.is_share(parameter):
                raise ValueError("FSDP has sharded these parameters. Use a plain optimizer.")
            if parameter.is_complex() and not self.optimizer_dtype.is_complex:
                raise TypeError(f"A complex parameter does not fit in {self.optimizer_dtype}.")
        if self.use_grad_acc_hook:
            hook = functools.partial(_accumulate, self.optimizer_dtype)
            trained = (parameter for parameter in group["params"] if parameter.requires_grad)
            self._hooks += [p.register_post_accumulate_grad_hook(hook) for p in trained]
        own = (self._share_of(p).to(self.optimizer_dtype) for p in group["params"])
        return {**group, "params": [nn.Parameter(share) for share in own]}

    def _share_of(self, parameter: Tensor) -> Tensor:
        shape = shares.shape_by_rows(parameter.shape, self._group.size)
        return shares.own(self._group, parameter.detach(), shape)

    def remove_hooks(self) -> None:
        """Removes those of `use_grad_acc_hook`."""
        while self._hooks:
            self._hooks.pop().remove()

    def _pairs(self) -> list[_Pair]:
        if not self.inited:
            raise RuntimeError("With lazy_init, call init_zero() first.")
        return list(zip(_parameters_of(self), _parameters_of(self.base_optimizer), strict=True))

    def _gradient_of(self, parameter: Tensor) -> Tensor | None:
        gradient = getattr(parameter, "main_grad", None) if self.use_grad_acc_hook else None
        return parameter.grad if gradient is None else gradient

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """All replicas must call it. `kwargs` go to the `step` of `base_optimizer`.

        The stages of a `sharding_scheme` among them are carried out as one, with their scales.
        """
        scale = self._scale_of(kwargs.pop("sharding_scheme", None))
        pairs = self._pairs()
        with torch.enable_grad():
            loss = closure() if closure else None
        absent = [i for i, (p, _) in enumerate(pairs) if self._gradient_of(p) is None]
        pairs = [(p, share) for p, share in pairs if self._gradient_of(p) is not None]
        try:
            self._average_gradients(pairs, absent, scale)
            if self.grad_clipping:
                own, groups = [share for _, share in pairs], [self._group, *self._norm_groups]
                self.grad_norm = shares.clip_gradients(own, self.max_norm, 2.0, groups)
            self._follow(pairs)
            _copy_options(self, self.base_optimizer)
            self.base_optimizer.step(**kwargs)
            _copy_options(self.base_optimizer, self)
        finally:
            self.base_optimizer.zero_grad()
        self._gather(pairs)
        return loss

    def _scale_of(self, scheme: Sequence[Mapping[str, Any]] | None) -> float:
        """What the sum of the replicas' gradients is multiplied by."""
        if scheme is None:
            return 1 / self._group.size
        reached = {self._group.ranks[self._group.index]}
        for stage in scheme:
            groups = stage["sharding_group"] or [Group.among().ranks]
            reached = {rank for group in groups if not reached.isdisjoint(group) for rank in group}
        if reached != set(self._group.ranks):
            raise ValueError(
                f"The sharding_scheme joins the replicas {sorted(reached)}, but the parameters are "
                f"shared among {list(self._group.ranks)}."
            )
        return float(math.prod(stage["scale_factor"] / stage["group_size"] for stage in scheme))

    @torch.no_grad()
    def _average_gradients(self, pairs: list[_Pair], absent: list[int], scale: float) -> None:
        call = f"ZeRO's gradients, none for parameters {absent}," if absent else "ZeRO's gradients"
        dtype = self.optimizer_dtype if self.higher_cc_precision else None
        for bucket in _buckets(pairs, self.bucket_cap_mb_reduce_scatter):
            gradients = [self._gradient_of(parameter) for parameter, _ in bucket]
            terms = [g.to(dtype=dtype) for g in gradients if g is not None]
            own = [share for _, share in bucket]
            averages = shares.reduce(self._group, terms, own, scale, call)
            for share, average in zip(own, averages, strict=True):
                share.grad = average

    @torch.no_grad()
    def _follow(self, pairs: list[_Pair]) -> None:
        """Takes over what others have written to the parameters, as by loading a checkpoint."""
        for parameter, share in pairs:
            now = self._share_of(parameter)
            if share.dtype == now.dtype:
                share.data = now  # Mostly a view, which takes no memory.
            else:  # What is unchanged keeps its finer digits.
                share.copy_(torch.where(share.to(now.dtype) == now, share, now))

    @torch.no_grad()
    def _gather(self, pairs: list[_Pair]) -> None:
        for bucket in _buckets(pairs, self.bucket_cap_mb_all_gather):
            flats = shares.gather(self._group, [share.detach().to(p.dtype) for p, share in bucket])
            for (parameter, _), flat in zip(bucket, flats, strict=True):
                parameter.copy_(flat[: parameter.numel()].view(parameter.shape))

    def allgather_weights_and_update_full_parameter(self, sharding_scheme: object = None) -> None:
        """Sets all parameters from the shares of `base_optimizer`, in one stage."""
        self._gather(self._pairs())

    def zero_grad(self, set_to_none: bool = False) -> None:
        """As in PyTorch/XLA, it fills the gradients with zeros unless told otherwise."""
        super().zero_grad(set_to_none)
        for parameter in _parameters_of(self):
            if set_to_none:
                vars(parameter).pop("main_grad", None)
            elif hasattr(parameter, "main_grad"):
                parameter.main_grad.zero_()

    def get_shape_info(self) -> dict[int, torch.Size]:
        """The parameters' shapes, by their numbers in `state_dict`."""
        return dict(enumerate(parameter.shape for parameter in _parameters_of(self)))

    def state_dict(self) -> dict[str, Any]:
        """This replica's share, with the state under "base_state". Each replica saves its own."""
        pairs = self._pairs()
        state = super().state_dict() | {
            "format_version": _FORMAT_VERSION,
            "share": (self._group.index, self._group.size),
            "base_state": self.base_optimizer.state_dict()["state"],
            "shape_info": self.get_shape_info(),
        }
        if self.save_master_weights:
            self._follow(pairs)
            state["sharded_master_weights"] = dict(enumerate(s.detach().clone() for _, s in pairs))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes what the same rank saved. With master weights, all replicas must call it."""
        self._check(state_dict)
        groups = state_dict["param_groups"]
        super().load_state_dict({"state": {}, "param_groups": groups})
        self.init_zero()
        base = {"state": state_dict["base_state"], "param_groups": groups}
        self.base_optimizer.load_state_dict(base)
        if masters := state_dict.get("sharded_master_weights"):
            for number, (_, share) in enumerate(self._pairs()):
                share.detach().copy_(masters[number])
            self.allgather_weights_and_update_full_parameter()

    def _check(self, state: dict[str, Any]) -> None:
        """PyTorch/XLA's state has no version, and does not say whose share it is."""
        if (version := state.get("format_version")) not in (None, _FORMAT_VERSION):
            raise ValueError(
                f"The state has format version {version!r}, but this Lazuli reads only version "
                f"{_FORMAT_VERSION}."
            )
        if missing := {"param_groups", "base_state", "shape_info"} - set(state):
            raise ValueError(f'This is no state of ZeRO: it has no "{min(missing)}".')
        own = self._group.index, self._group.size
        if (saved := tuple(state.get("share", own))) != own:
            raise ValueError(
                f"The state is that of rank {saved[0]} of {saved[1]}, not of {own[0]} of {own[1]}."
            )
        for number, shape in self.get_shape_info().items():
            if (old := state["shape_info"].get(number)) != shape:
                raise ValueError(f"Parameter {number} has {shape}, but the state is for {old}.")


def _parameters_of(optimizer: Optimizer) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _copy_options(source: Optimizer, target: Optimizer) -> None:
    for group, other in zip(source.param_groups, target.param_groups, strict=True):
        other.update(group, params=other["params"])


@torch.no_grad()
def _accumulate(dtype: torch.dtype, parameter: Any) -> None:
    if parameter.grad is None:  # The hook of another optimizer has taken it.
        return
    if not hasattr(parameter, "main_grad"):
        parameter.main_grad = torch.zeros_like(parameter, dtype=dtype)
    parameter.main_grad += parameter.grad
    parameter.grad = None


def _buckets(pairs: Iterable[_Pair], megabytes: float) -> Iterator[Sequence[_Pair]]:
    bucket, size = [], 0
    for pair in pairs:
        bucket.append(pair)
        size += pair[0].nbytes
        if size >= (megabytes or _DEFAULT_BUCKET_MB) * 2**20:
            yield bucket
            bucket, size = [], 0
    if bucket:
        yield bucket
