"""Workloads with sparse tensors, in the form that workloads.py describes."""

import torch
import torch.nn.functional as F
from torch import nn
from workloads import _trainer


def _normalized_adjacency(nodes, edges):
    """Of a random undirected graph with self-loops, as a coalesced COO matrix."""
    pairs = torch.randint(nodes, (2, edges))
    indices = torch.cat([pairs, pairs.flip(0), torch.arange(nodes).expand(2, -1)], dim=1)
    scales = torch.bincount(indices[0]).rsqrt()
    values = scales[indices].prod(0)
    return torch.sparse_coo_tensor(
        indices, values, (nodes, nodes), check_invariants=True
    ).coalesce()


def _graph_network(device, layout):
    """Three graph convolutions over the whole of a graph of PubMed's size."""
    nodes = 20_000
    adjacency = _normalized_adjacency(nodes, 90_000).to_sparse(layout=layout).to(device)
    features = torch.randn(nodes, 128).to(device)
    labels = torch.randint(16, (nodes,)).to(device)
    model = nn.ModuleList([nn.Linear(128, 64), nn.Linear(64, 64), nn.Linear(64, 16)]).to(device)

    def loss_of(layers):
        x = features
        for layer in layers[:-1]:
            x = torch.sparse.mm(adjacency, layer(x)).relu()
        return F.cross_entropy(torch.sparse.mm(adjacency, layers[-1](x)), labels)

    return _trainer(model, torch.optim.Adam(model.parameters(), lr=0.01), loss_of, [()], device)


def gcn_coo_train(device):
    return _graph_network(device, torch.sparse_coo)


def gcn_csr_train(device):
    return _graph_network(device, torch.sparse_csr)


class _Recommender(nn.Module):
    """Scores an item for a user, who also has a bag of the items that they chose before."""

    USERS, ITEMS, WIDTH = 200_000, 100_000, 32

    def __init__(self):
        super().__init__()
        self.user = nn.Embedding(self.USERS, self.WIDTH, sparse=True)
        self.item = nn.Embedding(self.ITEMS, self.WIDTH, sparse=True)
        self.history = nn.EmbeddingBag(self.ITEMS, self.WIDTH, sparse=True)
        self.head = nn.Sequential(nn.Linear(3 * self.WIDTH, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, users, items, histories):
        parts = self.user(users), self.item(items), self.history(histories)
        return self.head(torch.cat(parts, dim=1)).squeeze(1)


class _Optimizers(list):
    def zero_grad(self):
        for optimizer in self:
            optimizer.zero_grad()

    def step(self):
        for optimizer in self:
            optimizer.step()


def _recommender(device, sparse_optimizer):
    """At batch 1,024, with a few items far more popular than the rest."""
    model = _Recommender().to(device)

    def items(*shape):
        return (model.ITEMS * torch.rand(shape) ** 3).long()

    def loss_of(model, users, items, histories, clicks):
        return F.binary_cross_entropy_with_logits(model(users, items, histories), clicks)

    batches = [
        (
            torch.randint(model.USERS, (1024,)),
            items(1024),
            items(1024, 10),
            torch.rand(1024).round(),
        )
        for _ in range(8)
    ]
    tables = [model.user.weight, model.item.weight, model.history.weight]
    optimizers = [sparse_optimizer(tables, lr=0.01), torch.optim.Adam(model.head.parameters())]
    return _trainer(model, _Optimizers(optimizers), loss_of, batches, device)


def recommender_adam_train(device):
    return _recommender(device, torch.optim.SparseAdam)


def recommender_adagrad_train(device):
    return _recommender(device, torch.optim.Adagrad)


def recommender_sgd_train(device):
    return _recommender(device, torch.optim.SGD)
