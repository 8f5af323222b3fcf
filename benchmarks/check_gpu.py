"""`xclust check` without the CPU's places, whose kernels take long to compile."""

import sys

from xclust._cli.check import check

if __name__ == "__main__":
    sys.exit(check(gpu_only=True))
