"""How large a network may be. The manual's page on trust and limits lists these."""

MAX_NODES = 200_000
MAX_STATEMENTS = 300_000
MAX_WORDS = 1_200_000
MAX_DEPTH = 50
MAX_STEPS = 1_500_000
MAX_ITEMS = 200_000
MAX_BITS = 128
MAX_DIAGNOSTICS = 50
