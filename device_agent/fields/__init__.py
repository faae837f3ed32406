"""Finds each field's value in a text, with a confidence. The model never writes a value here: it only weighs them.

`reading` collects the candidates of each field, with evidence from the model. `learning` adds a span tagger that is
trained on the examples. `joint` turns the evidence into probabilities, and `decisions` turns those into results.
"""

from device_agent.fields.asking import FoundFields
from device_agent.fields.finder import FieldFinder
from device_agent.fields.model_parts import ModelParts

__all__ = ["FieldFinder", "FoundFields", "ModelParts"]
