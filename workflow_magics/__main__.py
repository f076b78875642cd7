"""`python -m workflow_magics`, for where the `workflow-magics` command is not on the path."""

import sys

from workflow_magics.cli import main

if __name__ == "__main__":
    sys.exit(main())
