"""What `cudapin test --python` runs, from a temporary folder that also holds the package.

Any version of Python must be able to parse this file, so that an old one gets a clear message.
"""

import os
import sys

if sys.version_info < (3, 8):  # noqa: UP036
    sys.exit("The test needs Python 3.8 or later, and this is " + sys.version.split()[0] + ".")

# PYTHONSAFEPATH leaves this folder out, and the environment may have another version of the package.
sys.path.insert(0, os.path.dirname(__file__))  # noqa: PTH120

from cudapin._child import main

main(sys.argv[1])
