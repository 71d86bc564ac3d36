"""`python -m torch_lazuli` is the `lazuli` command."""

import sys

from torch_lazuli.command import main

sys.exit(main())
