"""Workloads for speed.py from timm and transformers, with random weights."""

import timm
import torch
import transformers
from blocks import _server
from workloads import _classify, _labelled, _trainer


class _Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(input_ids=tokens).logits


def _images(name, batch, size, device):
    batches = [(torch.randn(batch, 3, size, size),) for _ in range(4)]
    return _server(timm.create_model(name), batches, device)


def resnet50_serve(device):
    """timm's ResNet-50 on one image of 224 x 224."""
    return _images("resnet50", 1, 224, device)


def efficientnet_serve(device):
    """timm's EfficientNet-B0 on two images of 224 x 224."""
    return _images("efficientnet_b0", 2, 224, device)


def vit_train(device):
    """timm's tiny ViT on 8 images of 128 x 128."""
    model = timm.create_model("vit_tiny_patch16_224", img_size=128, num_classes=100).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return _trainer(model, optimizer, _classify, _labelled((8, 3, 128, 128), 100), device)


def distilbert_serve(device):
    """transformers' DistilBERT classifying one text of 128 tokens."""
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    return _server(_Logits(model), [(torch.randint(30000, (1, 128)),) for _ in range(4)], device)


def gpt2_train(device):
    """transformers' GPT-2, at four layers of width 256 and without dropout, on 4 x 128 tokens."""
    no_dropout = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 8192}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **no_dropout)
    model = transformers.GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    batches = [(torch.randint(8192, (4, 128)),) for _ in range(4)]
    return _trainer(model, optimizer, lambda f, text: f(text, labels=text).loss, batches, device)
