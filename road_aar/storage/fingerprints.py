"""Short hashes that tell whether two things have the same content."""

import hashlib
import json


def fingerprint(*values: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
