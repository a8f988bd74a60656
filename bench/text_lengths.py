"""The tokens and sequences that the suite `language` gives both engines."""

PROMPT = 500
LONG_PROMPT = 4000
SHORT_PROMPT = 16
SEQUENCES = 8
NEW_TOKENS = 32
