"""Matrix products on an x86 CPU, through the faster of the two libraries in PyTorch."""

from typing import Any

import torch


class _OneDnnLinear(torch.nn.Linear):  # type: ignore[misc]
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        # The operator that torch.compile picks for a linear layer.
        product = torch.ops.mkldnn._linear_pointwise
        output: torch.Tensor = product(rows, self.weight, self.bias, "none", [], "")
        return output


def use_onednn(model: Any) -> None:
    """PyTorch gives float32 products to MKL, which can run at half of oneDNN's speed on AMD."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return
    for layer in model.modules():
        plain = type(layer) is torch.nn.Linear
        if plain and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            layer.__class__ = _OneDnnLinear
