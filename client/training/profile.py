"""The cost and the behavior of a module, observed in trial steps. Nothing here is timed."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from .data import BatchSource
from .global_state import get_host_generator_states
from .losses import LOSSES, Loss, check_class_labels
from .recurrent import find_fused_layers, unroll_layers


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A module's forward and backward pass, for each sample of a full batch."""

    flops_per_sample: float
    activation_bytes_per_sample: float
    has_convolution: bool
    has_lstm: bool
    is_random: bool
    """It draws from the device's generator."""
    has_host_state: bool
    """It draws from another generator or changes state outside its `state_dict`, so each step must run in Python."""
    min_batch_size: int
    """2 if it rejects a batch of one sample, as BatchNorm does."""


def profile_module(module: nn.Module, source: BatchSource, loss: Loss, batch_size: int) -> Profile:
    """Return the profile of `module`, which is modified. Raise ValueError if it does not fit the data or `loss`."""
    device = source.device
    inputs, targets = source.load_batch(np.arange(batch_size) % source.sample_count)
    weight_pointers = {tensor.untyped_storage().data_ptr() for tensor in module.parameters()}
    saved_bytes = {}

    def record_activation(tensor: Tensor) -> Tensor:
        if (pointer := tensor.untyped_storage().data_ptr()) not in weight_pointers:
            saved_bytes[pointer] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    states_before = _get_states(module, device)
    try:
        with (
            FlopCounterMode(display=False) as counter,
            sdpa_kernel(SDPBackend.MATH),
            unroll_layers(find_fused_layers(module)),
        ):
            with torch.autograd.graph.saved_tensors_hooks(record_activation, lambda tensor: tensor):
                outputs = module(inputs.clone())
            if loss is LOSSES["cross-entropy"]:
                check_class_labels(outputs, source.tensors[1] if source.tensors else targets)
            value = loss(outputs, targets)
            if not isinstance(value, Tensor) or value.ndim or not value.requires_grad:
                raise ValueError("the loss must return a scalar tensor that depends on the trainable parameters")
            value.backward()
    except (RuntimeError, TypeError, IndexError) as error:
        raise ValueError(
            f"the model or the loss fails on {inputs.dtype} inputs of shape {tuple(inputs.shape)} and "
            f"{targets.dtype} targets of shape {tuple(targets.shape)}: {error}"
        ) from error
    device_state, host_state = _get_states(module, device)
    try:
        loss(module(inputs[:1]), targets[:1])
        min_batch_size = 1
    except (ValueError, RuntimeError, IndexError):
        min_batch_size = 2
    return Profile(
        flops_per_sample=counter.get_total_flops() / batch_size,
        activation_bytes_per_sample=(sum(saved_bytes.values()) + inputs.nbytes) / batch_size,
        has_convolution=torch.ops.aten.convolution in counter.get_flop_counts().get("Global", {}),
        has_lstm=any(isinstance(layer, nn.LSTM) for layer in module.modules()),
        is_random=device_state != states_before[0],
        has_host_state=host_state != states_before[1],
        min_batch_size=min_batch_size,
    )


def _get_states(module: nn.Module, device: torch.device) -> tuple[object, object]:
    """Return comparable states of the generator of `device`, and of all else that is not in the `state_dict`."""
    *generator_states, device_state = get_host_generator_states()
    if device.type == "cuda":
        generator_states.append(device_state)
        device_state = torch.cuda.get_rng_state(device).numpy().tobytes()
    numbers = [value for layer in module.modules() for value in vars(layer).values() if isinstance(value, int | float)]
    persistent_names = module.state_dict().keys()
    buffers = [(id(buffer), buffer._version) for name, buffer in module.named_buffers() if name not in persistent_names]
    return device_state, (generator_states, numbers, buffers)
