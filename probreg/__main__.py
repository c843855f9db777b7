import sys

from probreg.cli import main

sys.exit(main())
