import sys

from tsq.cli.main import main

sys.exit(main())
