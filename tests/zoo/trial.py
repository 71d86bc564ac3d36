"""What is done with a model: serving, a backward pass, and generation."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

NEW_TOKENS = 4


@dataclass
class Subject:
    suite: str
    name: str
    build: Callable[[], "Trial"]


@dataclass
class Trial:
    """A model on the CPU, and its inputs. Each call is a dict of keywords, or a tuple."""

    model: torch.nn.Module
    calls: dict[str, dict | tuple]
    prompt: dict | None = None

    def on(self, device, dtype=torch.float32):
        """A copy, in which `dtype` takes the place of float32."""

        def move(x):
            return x.to(device, dtype if x.dtype == torch.float32 else x.dtype, copy=True)

        model = copy.deepcopy(self.model).to(device)
        if dtype == torch.float64:
            _widen(model)
        return Trial(model, *tree_map_only(torch.Tensor, move, (self.calls, self.prompt)))

    def run(self):
        """Gives every result by name, on the CPU. The model is changed."""
        results = _read(self._serve())
        results |= _read(self._generate())
        return results | _read(self._train())

    def call(self, label):
        inputs = tree_map_only(torch.Tensor, torch.clone, self.calls[label])
        return self.model(**inputs) if isinstance(inputs, dict) else self.model(*inputs)

    @torch.no_grad()
    def _serve(self):
        self.model.eval()
        return _named("served", self.call(next(iter(self.calls))))

    def _generate(self):
        if self.prompt is None:
            return {}
        grown = self.model.generate(
            **self.prompt,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            num_beams=1,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return {"generated logits": torch.stack(grown.logits), "generated tokens": grown.sequences}

    def _train(self):
        """Dropout stays off, but batch norms use the batch's statistics and update their own."""
        for norm in batch_norms(self.model):
            norm.training = True
        results, loss = {}, 0
        for label in self.calls:
            outputs = _named(label, self.call(label))
            results |= outputs
            own_loss = outputs.get(f"{label} loss")
            loss = loss + (_projection(outputs.values()) if own_loss is None else own_loss.sum())
        loss.backward()
        for name, parameter in self.model.named_parameters():
            if parameter.grad is not None:
                results[f"gradient of {name}"] = parameter.grad
        for name, buffer in self.model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                results[name] = buffer
        return results


def batch_norms(model):
    return [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]


def _widen(model):
    model.double()
    if hasattr(model, "set_experts_implementation"):
        model.set_experts_implementation("eager")  # Grouped products do not take float64.


def _named(label, outputs):
    if isinstance(outputs, dict):  # The outputs of diffusers are dicts that have no paths.
        outputs = dict(outputs)
    return {
        f"{label} {keystr(path).strip('[].').replace(chr(39), '')}".strip(): leaf
        for path, leaf in tree_flatten_with_path(outputs)[0]
        if isinstance(leaf, torch.Tensor)
    }


def _projection(outputs):
    """A loss that weighs each element in its own way, since a norm would cancel a plain sum."""
    generator = torch.Generator().manual_seed(0)
    return sum(
        (x * torch.randn(x.shape, generator=generator).to(x.device, x.dtype)).mean()
        for x in outputs
        if x.requires_grad
    )


def _read(results):
    return {name: x.detach().cpu() for name, x in results.items()}
