import sys

from benchmarks.race.command import main

sys.exit(main())
