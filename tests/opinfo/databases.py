"""Makes checks of PyTorch's OpInfo, ModuleInfo and optimizer databases."""

import copy
import math
import random
import re
from dataclasses import dataclass
from functools import partial

import torch
from torch.testing._internal import common_methods_invocations as opinfo
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_map_only

from tests.opinfo.checks import Check, Subject, describe, gradients, tensors_in

# sparse.py runs the sparse samples, and the jiterator runs only on CUDA.
LEFT_OUT = re.compile("sparse|jiterator")

# LAPACK's behaviour on NaN is undefined.
LAPACK = re.compile("linalg|^lu|qr|svd|pca|cholesky|inverse|solve|logdet|matrix_exp")

LARGE = 20_000  # elements

# Their results grow with the square of their input, or faster.
EXPLOSIVE = {"cartesian_prod", "combinations", "diag", "diag_embed", "diagflat", "kron", "outer"}
EXPLOSIVE |= {"cdist", "corrcoef", "cov", "meshgrid", "nn.functional.pdist", "block_diag", "addr"}

# In-place and `out=` forms share their lowering with the plain one, so a few samples do.
SAMPLES_PER_WRITING_VARIANT = 3

# PyTorch wants these positional arguments on the CPU, whatever the device.
HOST_ARGUMENTS = {"tensor_split": 1, "_foreach_addcmul": 3, "_foreach_addcdiv": 3}

# The database reseeds around random ops. Without that, they show by advancing the generator.
opinfo.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


@dataclass(frozen=True)
class Selection:
    dtype: torch.dtype
    variants: frozenset[str]
    max_samples: int | None
    seed: int

    def choose(self, samples, limit=None):
        """A seeded choice of the samples, each with its number."""
        numbered = list(enumerate(samples))
        count = min(n for n in (len(numbered), self.max_samples, limit) if n is not None)
        return sorted(random.Random(self.seed).sample(numbered, count), key=lambda pair: pair[0])


def subjects(selection):
    foreach = [op for name, db in vars(opinfo).items() if _is_foreach_db(name) for op in db]
    for kind, ops in (("op", opinfo.op_db), ("foreach", foreach)):
        for op in ops:
            if selection.dtype in op.supported_dtypes("cpu") and not LEFT_OUT.search(op.name):
                yield Subject(kind, op.full_name, partial(_op_checks, op, selection))
    for info in module_db:
        if selection.dtype in info.supported_dtypes("cpu") or selection.dtype == torch.bfloat16:
            yield Subject("module", info.name, partial(_module_checks, info, selection))
    for info in optim_db:
        if selection.dtype.is_floating_point and not info.only_supports_sparse_grads:
            yield Subject("optimizer", info.name, partial(_optimizer_checks, info, selection))


def _is_foreach_db(name):
    return name.startswith("foreach_") and name.endswith("_op_db")


def _is_dense(sample):
    arguments = sample.input, sample.args, sample.kwargs
    return all(x.layout == torch.strided for x in tensors_in(arguments))


def _op_checks(op, selection):
    differentiable = op.supports_autograd and selection.dtype in op.supported_backward_dtypes("cpu")
    requires_grad = differentiable and (
        selection.dtype.is_floating_point or selection.dtype.is_complex
    )
    is_foreach = op.name.startswith("_foreach")
    options = {"num_input_tensors": [3]} if is_foreach else {}
    samples = op.sample_inputs("cpu", selection.dtype, requires_grad, **options)
    samples = list(filter(_is_dense, samples))
    same_shape = [sample for sample in samples if not sample.broadcasts_input]
    few = SAMPLES_PER_WRITING_VARIANT
    for variant, run, candidates, limit in [
        ("plain", _plain, samples, None),
        ("inplace", _in_place, same_shape if op.inplace_variant else [], few),
        ("out", _into_out, samples if op.supports_out and not is_foreach else [], few),
        ("strided", _strided, samples, None),
        ("large", _plain, _enlarged(op, samples, selection), few),
        ("nonfinite", _nonfinite, [] if LAPACK.search(op.name) else samples, None),
        ("autocast", _autocast, samples, few),
        (
            "gradgrad",
            _second_order,
            samples if requires_grad and op.supports_gradgrad else [],
            None,
        ),
        ("errors", _forward, _error_samples(op, selection), None),
    ]:
        if variant in selection.variants:
            for index, sample in selection.choose(candidates, limit):
                label = f"#{index} {describe((sample.input, sample.args, sample.kwargs))}"
                has_values = not getattr(op, "has_nondeterministic_output", "empty" in op.name)
                yield Check(variant, label, partial(run, op, sample), has_values)


def _enlarged(op, samples, selection):
    """Some samples, with one size grown until the probe is a miniature and threads share it."""
    if "large" not in selection.variants or LAPACK.search(op.name) or op.name in EXPLOSIVE:
        return []
    if op.name == "_segment_reduce":  # The CPU trusts its lengths, which would no longer fit.
        return []
    choice = random.Random(selection.seed)
    suits = [s for s in samples if torch.is_tensor(s.input) and 1 < s.input.numel() < LARGE]
    larger = []
    for _, sample in selection.choose(suits, SAMPLES_PER_WRITING_VARIANT):
        size = choice.choice([n for n in sample.input.shape if n > 1])
        shapes = [x.shape for x in tensors_in((sample.input, sample.args, sample.kwargs))]
        most = max(shape.count(size) for shape in shapes)
        factor = math.ceil((LARGE / sample.input.numel()) ** (1 / most))

        def enlarge(x, size=size, factor=factor):
            if not torch.is_tensor(x) or x.dim() == 0:
                return x
            y = x.detach().repeat([factor if n == size else 1 for n in x.shape])
            if y.is_floating_point():
                y *= 1 - torch.rand(y.shape) / 100  # Ties would leave the gradient open.
            return y.requires_grad_(x.requires_grad)

        larger.append(sample.transform(enlarge))
    return larger


def _error_samples(op, selection):
    """These choose their own dtypes, so they are run with float32 only."""
    if op.error_inputs_func is None or selection.dtype != torch.float32:
        return []
    return list(filter(_is_dense, (error.sample_input for error in op.error_inputs("cpu"))))


def _arguments(op, sample, target):
    originals = [sample.input, *sample.args]
    args, kwargs = target.place((originals, sample.kwargs))
    if op.is_factory_function:
        kwargs["device"] = target.device
    index = HOST_ARGUMENTS.get(op.name, len(args))
    args[index : index + 1] = originals[index : index + 1]
    return args, kwargs


def _detached(tree):
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def _forward(op, sample, target):
    args, kwargs = _arguments(op, sample, target)
    return op(*args, **kwargs)


def _plain(op, sample, target):
    args, kwargs = _arguments(op, sample, target)
    result = op(*args, **kwargs)
    # Of a result that is not unique, such as an eigenvector, this takes a function that is.
    grads = gradients(sample.output_process_fn_grad(result), (args, kwargs))
    # An op may write to any of them, whatever its schema says.
    if op.name in HOST_ARGUMENTS:
        del args[HOST_ARGUMENTS[op.name] :]
    inputs = tensors_in((args, kwargs))
    return {"result": result, "grad": grads, "input": inputs}


def _strided(op, sample, target):
    return _plain(op, sample.noncontiguous(), target)


def _nonfinite(op, sample, target):
    """Values only, with a NaN, both infinities and a zero in the first argument."""
    args, kwargs = _detached(_arguments(op, sample, target))
    if isinstance(sample.input, torch.Tensor) and sample.input.is_floating_point():
        values = sample.input.detach().flatten().clone()
        for index, special in enumerate([torch.nan, torch.inf, -torch.inf, 0], start=1):
            values[index * len(values) // 5 :][:1] = special
        args[0] = target.place(values.view(sample.input.shape))
    return op(*args, **kwargs)


def _autocast(op, sample, target):
    args, kwargs = _arguments(op, sample, target)
    narrow = tree_map_only(
        torch.Tensor, lambda x: x.bfloat16() if x.dtype == torch.float32 else x, args
    )
    with torch.autocast(target.device):
        results = op(*args, **kwargs), op(*narrow, **kwargs)
    return [x.dtype for x in tensors_in(results)]


def _second_order(op, sample, target):
    args, kwargs = _arguments(op, sample, target)
    result = sample.output_process_fn_grad(op(*args, **kwargs))
    return gradients(gradients(result, (args, kwargs), create_graph=True), (args, kwargs))


def _in_place(op, sample, target):
    args, kwargs = _detached(_arguments(op, sample, target))
    result = op.inplace_variant(*args, **kwargs)
    return {"input": args[0], "returns input": result is args[0]}


def _into_out(op, sample, target):
    args, kwargs = _detached(_arguments(op, sample, target))
    out = tree_map_only(torch.Tensor, lambda y: y.new_empty(0), op(*args, **kwargs))
    op(*args, **kwargs, out=out if isinstance(out, torch.Tensor) else tuple(out))
    return out


def _module_checks(info, selection):
    options = {"device": "cpu", "dtype": selection.dtype, "requires_grad": True}
    for training in (True, False) if info.train_and_eval_differ else (True,):
        samples = {"plain": info.module_inputs_func(info, **options, training=training)}
        if info.module_error_inputs_func:
            errors = info.module_error_inputs_func(info, **options, training=training)
            at_forward = (e for e in errors if e.error_on == ModuleErrorEnum.FORWARD_ERROR)
            samples["errors"] = [error.module_error_input for error in at_forward]
        for variant in sorted(samples.keys() & selection.variants):
            for index, sample in selection.choose(s for s in samples[variant] if s.forward_input):
                built = sample.constructor_input
                module = info.module_cls(*built.args, **built.kwargs).train(training)
                label = f"#{index} {sample.desc} training={training}"
                run = partial(_call_module, module.to(selection.dtype), sample, selection.dtype)
                yield Check(variant, label, run)


def _call_module(module, sample, dtype, target):
    module = copy.deepcopy(module).to(target.device, target.dtype(dtype))
    args, kwargs = target.place((sample.forward_input.args, sample.forward_input.kwargs))
    result = module(*args, **kwargs)
    if isinstance(result, tuple) and isinstance(result[0], torch.nn.utils.rnn.PackedSequence):
        result = result[0].data, result[1:]
    grads = gradients(result, (args, kwargs, list(module.parameters())))
    return {"result": result, "grad": grads, "buffers": list(module.buffers())}


def _optimizer_checks(info, selection):
    flags = [flag for flag in info.supported_impls if flag != "differentiable"]
    choices = [{}, *({flag: True} for flag in flags)]
    samples = [each.kwargs | flag for each in info.optim_inputs_func("cpu") for flag in choices]
    for index, options in selection.choose(samples if "plain" in selection.variants else []):
        weights = [torch.randn(shape, dtype=selection.dtype) for shape in ((3, 4), (5, 2))]
        yield Check("plain", f"#{index} {options}", partial(_optimize, info, options, weights))


def _optimize(info, options, weights, target):
    weights = [weight.requires_grad_() for weight in target.place(weights)]
    optimizer = info.optim_cls(weights, **copy.deepcopy(options))

    def closure():
        optimizer.zero_grad()
        loss = sum((weight - 3).square().sum() for weight in weights)
        loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    return weights
