"""`python -m tensorad`."""

import sys

from tensorad.cli import main

sys.exit(main())
