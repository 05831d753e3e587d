# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Tells whose a job is, without storing an API key."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache

from .database import JobDatabase

# An API key may be as weak as a password, so it is hashed as OWASP advises for one.
# The number is part of the store's format.
_ROUNDS = 600_000


def _slow_hash(secret: bytes, salt: bytes) -> str:
    return hashlib.pbkdf2_hmac("sha256", secret, salt, _ROUNDS).hex()


@lru_cache(1024)
def hash_api_key(api_key: str, salt: bytes) -> str:
    """Blocks for a moment, the first time."""
    return _slow_hash(api_key.encode(), salt)


@dataclass(frozen=True)
class Caller:
    """Who sent a request, going by its `Authorization` header."""

    api_key: str = field(repr=False)
    hash: str
    is_verified: bool
    """A server without API keys takes any, so there a new job gets no owner."""

    def hide(self, secret: bytes) -> str:
        """A hash of something that this caller sent, which is safe to store."""
        return _slow_hash(secret, self.hash.encode())


def hand_over(database: JobDatabase, old: str, new_api_key: str) -> int:
    """Give an API key's jobs to another key. Returns how many there were.

    `old` is the key that has them, or else the id of one of them.
    """
    old_hash, new_hash = (hash_api_key(k, database.salt) for k in (old, new_api_key))
    with database.transaction() as db:
        if row := db.execute("SELECT owner FROM job WHERE id = ?", [old]).fetchone():
            old_hash = row["owner"]
        db.execute(
            """UPDATE OR IGNORE job SET idempotency_key = replace(idempotency_key, ?, ?)
            WHERE owner = ?""",
            (old_hash, new_hash, old_hash),
        )
        query = "UPDATE job SET owner = ? WHERE owner = ?"
        return db.execute(query, (new_hash, old_hash)).rowcount
