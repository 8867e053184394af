"""Finds the words and quoted strings in a text with a scan of state machines, checked against `re`."""

import re

import numpy as np

import forgec as fc
from forgec import stdlib

# --8<-- [start:tokeniser]
SPACE, WORD, STRING, ESCAPE = STATES = tuple(np.uint8(state) for state in range(4))


def step(state, byte):
    if state == ESCAPE:
        return STRING
    if state == STRING:
        return ESCAPE if byte == ord("\\") else SPACE if byte == ord('"') else STRING
    return STRING if byte == ord('"') else SPACE if byte == ord(" ") else WORD


def effect(byte):
    """Where a byte takes each state."""
    return tuple(step(state, byte) for state in STATES)


def then(first, second):
    return tuple(second[state] for state in first)


def starts_a_token(before, byte, position):
    after = step(before, byte)
    return (before == SPACE and after != SPACE) or (before == WORD and after == STRING)


text = rb'say "a \" b"twice  or"not at all" ' * 1000
data = fc.to_device(np.frombuffer(text, np.uint8))
states = stdlib.scan(data, then, map=effect, init=STATES, exclusive=True, finish=lambda ends: ends[SPACE])
*_, starts = stdlib.select((states, data, stdlib.indices(len(text))), starts_a_token)
assert starts.numpy().tolist() == [token.start() for token in re.finditer(rb'"(\\.|[^"\\])*"|[^ "]+', text)]
# --8<-- [end:tokeniser]
