"""The classifier as a torch module, for the settings that its Numba kernels lack or do not speed up."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...sim.core.arrays import Model


class Classifier(nn.Module):
    """The network with the weights `model`. It multiplies its inputs, of any dtype, by `scale`."""

    def __init__(self, model: Model, scale: float) -> None:
        super().__init__()
        self.scale = scale
        for name, weight in model.items():
            if name.endswith(".weight"):
                outputs, inputs = weight.shape[:2]
                layer = nn.Conv2d(inputs, outputs, 3, padding=1) if weight.ndim == 4 else nn.Linear(inputs, outputs)
                self.add_module(name.removesuffix(".weight"), layer)
        self.load_state_dict({name: torch.tensor(array) for name, array in model.items()})
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> Tensor:
        *hidden_layers, output_layer = self.children()
        values = inputs.float() * self.scale
        for layer in hidden_layers:
            is_convolution = isinstance(layer, nn.Conv2d)
            values = (functional.max_pool2d(layer(values), 2) if is_convolution else layer(values.flatten(1))).relu()
        return output_layer(values.flatten(1))
