"""The `temper` command."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).parent / "bin" / "temper", ["temper", *sys.argv[1:]])


if __name__ == "__main__":
    main()
