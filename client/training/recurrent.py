"""`nn.LSTM`, `nn.GRU` and `nn.RNN` as matrix products.

torch's fused kernels have no batching rule for `vmap` and no FLOP formula, and cuDNN keeps one dropout state for the
whole process. The equations are those of the three classes' documentation.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

FUSED_FORWARDS = (nn.LSTM.forward, nn.GRU.forward, nn.RNN.forward)


def find_fused_layers(module: nn.Module) -> list[nn.RNNBase]:
    """Return the recurrent layers of `module` that use torch's own `forward`."""
    return [
        layer for layer in module.modules() if isinstance(layer, nn.RNNBase) and type(layer).forward in FUSED_FORWARDS
    ]


@contextmanager
def unroll_layers(layers: Sequence[nn.RNNBase]) -> Iterator[None]:
    """Within the context, `layers` compute with `run_unrolled`."""
    for layer in layers:
        vars(layer).update(forward=partial(run_unrolled, layer), flatten_parameters=lambda: None)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward, layer.flatten_parameters


def run_unrolled(layer: nn.RNNBase, input: Any, hx: Any = None) -> tuple[Any, Any]:
    """Return what `layer(input, hx)` returns. The parameters have torch's names, since callers may use keywords."""
    if isinstance(input, PackedSequence):
        return type(layer).forward(layer, input, hx)
    is_lstm = layer.mode == "LSTM"
    is_batched = input.ndim == 3
    sequence = input.unsqueeze(1) if not is_batched else input.transpose(0, 1) if layer.batch_first else input
    suffixes = ["", "_reverse"] if layer.bidirectional else [""]
    if hx is None:
        widths = [layer.proj_size or layer.hidden_size, layer.hidden_size][: 1 + is_lstm]
        initial = [sequence.new_zeros(layer.num_layers * len(suffixes), sequence.shape[1], width) for width in widths]
    else:
        initial = [part if is_batched else part.unsqueeze(1) for part in (hx if is_lstm else [hx])]
    final_states: list[list[Tensor]] = []
    for depth in range(layer.num_layers):
        if depth:
            sequence = functional.dropout(sequence, layer.dropout, layer.training)
        outputs = []
        for suffix in suffixes:
            state = [part[len(final_states)] for part in initial]
            output, state = _run_direction(layer, f"l{depth}{suffix}", sequence, state)
            outputs.append(output)
            final_states.append(state)
        sequence = torch.cat(outputs, dim=-1) if layer.bidirectional else outputs[0]
    final = [torch.stack(parts) for parts in zip(*final_states, strict=True)]
    if not is_batched:
        sequence = sequence.squeeze(1)
        final = [part.squeeze(1) for part in final]
    elif layer.batch_first:
        sequence = sequence.transpose(0, 1)
    return sequence, tuple(final) if is_lstm else final[0]


def _run_direction(layer: nn.RNNBase, key: str, sequence: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Run the weights whose names end in `key` over `sequence` (time, batch, features), starting from `state`."""
    input_bias = getattr(layer, f"bias_ih_{key}", None)
    hidden_bias = getattr(layer, f"bias_hh_{key}", None)
    if layer.bias and layer.mode != "GRU":  # only a GRU scales the hidden term before adding it
        input_bias, hidden_bias = input_bias + hidden_bias, None  # type: ignore[operator]
    input_terms = functional.linear(sequence, getattr(layer, f"weight_ih_{key}"), input_bias).unbind()
    hidden_weight = getattr(layer, f"weight_hh_{key}")
    direction = -1 if key.endswith("reverse") else 1
    outputs = []
    for input_term in input_terms[::direction]:
        hidden_term = functional.linear(state[0], hidden_weight, hidden_bias)
        if layer.mode == "LSTM":
            input_gate, forget_gate, candidate, output_gate = (input_term + hidden_term).chunk(4, dim=-1)
            cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
            state = [functional.linear(hidden, getattr(layer, f"weight_hr_{key}")) if layer.proj_size else hidden, cell]
        elif layer.mode == "GRU":
            input_reset, input_update, input_candidate = input_term.chunk(3, dim=-1)
            hidden_reset, hidden_update, hidden_candidate = hidden_term.chunk(3, dim=-1)
            candidate = (input_candidate + (input_reset + hidden_reset).sigmoid() * hidden_candidate).tanh()
            state = [candidate + (input_update + hidden_update).sigmoid() * (state[0] - candidate)]
        else:
            state = [(torch.tanh if layer.mode == "RNN_TANH" else torch.relu)(input_term + hidden_term)]
        outputs.append(state[0])
    return torch.stack(outputs[::direction]), state
