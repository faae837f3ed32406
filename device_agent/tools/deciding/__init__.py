"""Decides whether the user asked for a call, with two small fitted models.

`intent` reads what each clause does. `decision` weighs that, the model's wish and the stated values against "no call".
`python -m benchmarks.tools.fit` writes the weights of both.
"""

import json
from pathlib import Path

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
FITTED = json.loads(WEIGHTS_FILE.read_bytes())
