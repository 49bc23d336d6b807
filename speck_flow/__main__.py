import sys

from speck_flow.cli.main import main

sys.exit(main())
