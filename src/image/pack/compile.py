"""Compiles modules to hash-based bytecode (PEP 552). A packed environment's Python, 3.7 or later, runs it.

Arguments: a file of jobs, and the file to write. A job is a source's path and its path in the image, each ending in a
NUL. The output is a series of records, each a 4-byte length and that many bytes: first the tag in the name of a .pyc
file, then one for each job. A source that doesn't compile gives an empty record.
"""

import marshal
import os
import struct
import sys
from importlib import util
from pathlib import Path

CHECKED_HASH = 0b11


def bytecode(path: bytes, name: bytes, marshal_version: int) -> bytes:
    source = Path(os.fsdecode(path)).read_bytes()
    try:
        code = compile(source, name.decode("utf-8", "surrogateescape"), "exec", dont_inherit=True)
        body = marshal.dumps(code, marshal_version)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return b""
    return util.MAGIC_NUMBER + struct.pack("<I", CHECKED_HASH) + util.source_hash(source) + body


def record(contents: bytes) -> bytes:
    return struct.pack("<I", len(contents)) + contents


words = Path(sys.argv[1]).read_bytes().split(b"\0")
with Path(sys.argv[2]).open("wb", buffering=0) as output:
    output.write(record(sys.implementation.cache_tag.encode()))
    for index in range(0, len(words) - 1, 2):
        path, name = words[index : index + 2]
        # From version 3, marshal's bytes depend on what the process compiled earlier. Python 3.14's code needs
        # version 5, so there each module gets a process of its own.
        if marshal.version < 5:
            output.write(record(bytecode(path, name, 2)))
        elif os.fork() == 0:
            output.write(record(bytecode(path, name, marshal.version)))
            os._exit(0)
        elif os.wait()[1] != 0:
            sys.exit(1)
