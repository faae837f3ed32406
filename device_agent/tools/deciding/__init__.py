"""Decides whether the user asked for a call, with a small fitted model.

`decision` weighs what each clause does, the model's wish and the stated values against "no call".
`python -m benchmarks.tools.fit` writes its weights.
"""

import json
from pathlib import Path

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
FITTED = json.loads(WEIGHTS_FILE.read_bytes())
