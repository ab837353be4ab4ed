"""The same as `jaxmarl train`."""

import sys

from jaxmarl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
