"""Compiles a batch of modules to hash-based bytecode (PEP 552), for an image. It's run by the environment's own Python.

Arguments: a file of jobs, and the file to write. A job is a source's path and its path in the image, each ending in a
NUL. The output is a series of records, each a 4-byte length and that many bytes: first the tag in the name of a .pyc
file, then one for each job. A source that doesn't compile gives an empty record, as does a Python before 3.7 for the
tag.
"""

import marshal
import os
import struct
import sys

CHECKED_HASH = 0b11


def bytecode(path, name, marshal_version):
    with open(path, "rb") as file:
        source = file.read()
    try:
        code = compile(source, name.decode("utf-8", "surrogateescape"), "exec", dont_inherit=True)
        body = marshal.dumps(code, marshal_version)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return b""
    return util.MAGIC_NUMBER + struct.pack("<I", CHECKED_HASH) + util.source_hash(source) + body


def write(record):
    output.write(struct.pack("<I", len(record)) + record)


output = open(sys.argv[2], "wb", 0)
if sys.version_info < (3, 7):
    write(b"")
    sys.exit()

from importlib import util

write(sys.implementation.cache_tag.encode())
with open(sys.argv[1], "rb") as file:
    words = file.read().split(b"\0")
for path, name in zip(words[0::2], words[1::2]):
    # From version 3, marshal's bytes depend on what the process compiled earlier. Python 3.14's code needs version 5,
    # so there each module gets a process of its own.
    if sys.version_info < (3, 14):
        write(bytecode(path, name, 2))
    elif os.fork() == 0:
        write(bytecode(path, name, marshal.version))
        os._exit(0)
    elif os.wait()[1] != 0:
        sys.exit(1)
