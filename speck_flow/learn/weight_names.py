"""The wire names of stored weights, in model files (`weights/NAME`) and in checkpoints.

Wire names are a file format and never change. To rename a torch attribute, change only the
left-hand side of its entry.
"""

import re
from collections.abc import Mapping

# For each network, {torch attribute path: wire name}. `{}` matches an index in a container.
WEIGHT_NAMES = {
    "trace": {
        "frontend_parameters": "front",
        "decoder.rate_logits": "decoder.rate_logits",
        "decoder.probes": "decoder.probes",
        "decoder.log_epsilon": "decoder.log_floor",
        "decoder.gate_weight": "decoder.trust",
        "decoder.input_layer.weight": "decoder.first.weight",
        "decoder.input_layer.bias": "decoder.first.bias",
        "decoder.gru.weight": "decoder.gru.weight",
        "decoder.gru.bias": "decoder.gru.bias",
        "decoder.hidden_layer.weight": "decoder.second.weight",
        "decoder.hidden_layer.bias": "decoder.second.bias",
        "decoder.output_layer.weight": "decoder.last.weight",
        "decoder.output_layer.bias": "decoder.last.bias",
    },
    "paper": {
        "encoder.{}.weight": "encoder.{}.weight",
        "encoder.{}.bias": "encoder.{}.bias",
        "encoder.{}.conv1.weight": "encoder.{}.first.weight",
        "encoder.{}.conv1.bias": "encoder.{}.first.bias",
        "encoder.{}.conv2.weight": "encoder.{}.second.weight",
        "encoder.{}.conv2.bias": "encoder.{}.second.bias",
        "encoder.{}.shortcut.weight": "encoder.{}.shortcut.weight",
        "encoder.{}.shortcut.bias": "encoder.{}.shortcut.bias",
        "head.memory.drive.weight": "head.memory.drive.weight",
        "head.memory.drive.bias": "head.memory.drive.bias",
        "head.memory.feedback.weight": "head.memory.feedback.weight",
        "head.memory.feedback.bias": "head.memory.feedback.bias",
        "head.hidden_conv.weight": "head.hidden.weight",
        "head.hidden_conv.bias": "head.hidden.bias",
        "head.output_conv.weight": "head.out.weight",
        "head.output_conv.bias": "head.out.bias",
    },
    "firenet": {
        "head_weight": "head_weight",
        "head_bias": "head_bias",
        "layers.{}.leak": "layers.{}.leak",
        "layers.{}.threshold": "layers.{}.threshold",
        "layers.{}.weight": "layers.{}.weight",
        "layers.{}.recurrent": "layers.{}.recurrent",
        "layers.{}.integer_thresholds": "layers.{}.levels",
    },
}
INDEX_PATTERN = re.compile(r"(?<=\.)\d+(?=\.)")


def translate_name(name: str, table: Mapping[str, str]) -> str:
    """Return the entry of `table` for `name`, with its indices, or `name` if it has no entry."""
    template = table.get(INDEX_PATTERN.sub("{}", name))
    return name if template is None else template.format(*INDEX_PATTERN.findall(name))
