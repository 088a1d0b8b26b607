"""Run the CLI as `python -m ros_refexp`, which is the form that `torchrun` launches."""

import sys

from ros_refexp.cli import main

sys.exit(main())
