"""Run the command in the arguments, and print its output, seconds and peak memory as a JSON array.

Linux never reports a process's peak memory below that of its parent, so the parent must be a small process
such as this one. Import only the standard library here.
"""

import json
import resource
import subprocess
import sys
import time


def main() -> None:
    start_time = time.perf_counter()
    process = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=False)
    seconds = time.perf_counter() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(json.dumps([process.stdout, seconds, peak_bytes]))
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
