import sys

from rayimg.cli import main

if __name__ == "__main__":
    sys.exit(main())
