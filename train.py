"""The same as `jaxmarl train`."""

import sys

from jaxmarl.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
