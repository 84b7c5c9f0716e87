"""The size-and-fit network and the graph network in PyTorch, with Twinset's names for their weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE, HASTE = 0.15, 5.0


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, dropout: float, batch_norm: bool) -> None:
        super().__init__()
        self.inner, self.outer, self.skip = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(inputs, width)
        self.norm, self.dropout = nn.BatchNorm1d(width) if batch_norm else nn.Identity(), nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Any:
        return self.dropout(self.norm(self.outer(self.inner(x).relu()) + self.skip(x)).relu())


class FitNet(nn.Module):
    def __init__(self, slots: int, inputs: list[int], dropout: float, batch_norm: bool = False) -> None:
        super().__init__()

        def blocks(*widths: int) -> Any:
            return nn.Sequential(*(Block(a, b, dropout, batch_norm) for a, b in zip(widths, widths[1:], strict=False)))

        self.embeddings = nn.Parameter(0.03 * torch.randn(slots, 10))
        self.user, self.item = (blocks(width, 256, 128, 64) for width in inputs)
        self.top, self.output = blocks(256, 256, 128, 64, 16), nn.Linear(16, 3)

    def forward(self, slots: list[Tensor], numbers: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The logits, and the last hidden layer."""
        found = [F.embedding(some, self.embeddings) for some in slots]
        bounded = [(rows / rows.norm(dim=2, keepdim=True).clamp(min=1)).flatten(1) for rows in found]
        user, item = (
            tower(torch.cat(x, 1)) for tower, *x in zip([self.user, self.item], bounded, numbers, strict=True)
        )
        hidden = self.top(torch.cat([user, item, (user - item).abs(), user * item], 1))
        return self.output(hidden), hidden


class Layer(nn.Module):
    def __init__(self, edge_features: int, hidden: int) -> None:
        super().__init__()
        self.mixing, self.update = nn.Parameter(0.3 * torch.randn(edge_features, hidden)), nn.Linear(hidden, hidden)


class GraphNet(nn.Module):
    """Without the subtrees and the autoencoder, which only Twinset's side of a comparison pays for."""

    def __init__(self, node_features: int, edge_features: int, classes: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.input, self.output = nn.Linear(node_features, hidden), nn.Linear(2 * hidden, classes)
        self.layers, self.dropout = nn.ModuleList(Layer(edge_features, hidden) for _ in range(3)), nn.Dropout(dropout)
        self.noise = nn.Parameter(2 * torch.eye(classes)[None] / HASTE)

    def loss(self, graphs: list[dict[str, Tensor]]) -> Tensor:
        device, sizes = self.noise.device, torch.tensor([len(graph["x"]) for graph in graphs])
        firsts = (sizes.cumsum(0) - sizes).tolist()
        sources, targets = torch.cat([g["edge_index"] + first for g, first in zip(graphs, firsts, strict=True)], 1).to(
            device
        )
        x, features, labels = (
            torch.cat([graph[key] for graph in graphs]).to(device) for key in ["x", "edge_attr", "y"]
        )
        states = self.input(x)
        for layer in self.layers:
            sent = F.leaky_relu(torch.addmm(states.index_select(0, sources), features, layer.mixing), SLOPE)
            states = self.dropout(F.leaky_relu(layer.update(states.index_add(0, targets, sent)), SLOPE))
        pooled = [torch.segment_reduce(states, way, lengths=sizes.to(device)) for way in ["mean", "max"]]
        chances = self.output(self.dropout(torch.cat(pooled, 1))).softmax(1) @ (HASTE * self.noise[0]).softmax(1)
        return F.nll_loss(chances.log(), labels.flatten())
