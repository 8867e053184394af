import sys

from forgec.cli import main

sys.exit(main())
