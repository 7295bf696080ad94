"""Frames, written and read apart from src/wire. Only the numbers' names come from there."""

import re
import struct
from pathlib import Path

HEADER = struct.Struct("<IHI")
FIELD = struct.Struct("<HI")

_PROTOCOL = (Path(__file__).resolve().parents[2] / "src/wire/protocol.h").read_text()


def _enumeration(name, prefix):
    body = re.search(rf"enum {name} {{(.*?)}};", _PROTOCOL, re.DOTALL)[1]
    return {word: int(number) for word, number in re.findall(rf"{prefix}(\w+) =\s+(\d+)", body)}


TYPES = _enumeration("wire_type", "WIRE_")
TAGS = _enumeration("wire_tag", "WIRE_TAG_")


def _encode(value):
    if isinstance(value, dict):
        return _fields(value)
    return f"{value}\0".encode() if isinstance(value, str) else struct.pack("<q", value)


def _fields(values):
    pairs = [
        (TAGS[name], _encode(each))
        for name, value in values.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    return b"".join(FIELD.pack(tag, len(data)) + data for tag, data in pairs)


def frame(kind, request=1, **values):
    """A dict is a record, and a list repeats its tag."""
    body = _fields(values)
    return HEADER.pack(len(body), TYPES.get(kind, kind), request) + body


def fields(body):
    """Each tag's values, still encoded."""
    found = {}
    while body:
        tag, length = FIELD.unpack_from(body)
        found.setdefault(tag, []).append(body[FIELD.size : FIELD.size + length])
        body = body[FIELD.size + length :]
    return found


def number(found, name):
    return int.from_bytes(found.get(TAGS[name], [b""])[0], "little", signed=True)


def _read(connection, length):
    data = b""
    while len(data) < length and (part := connection.recv(length - len(data))):
        data += part
    return data


def receive(connection):
    """One whole frame, or nothing at the end."""
    header = _read(connection, HEADER.size)
    return header and header + _read(connection, HEADER.unpack(header)[0])
