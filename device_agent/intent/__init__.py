"""Reads what each clause of a message does. `python -m benchmarks.tools.fit` writes the weights."""

import json
from pathlib import Path

CLAUSE_WEIGHTS_FILE = Path(__file__).with_name("weights.json")
CLAUSE_WEIGHTS = json.loads(CLAUSE_WEIGHTS_FILE.read_bytes())
