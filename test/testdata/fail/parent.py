"""Spawns the command in its arguments, and says why that failed."""

import json
import os
import sys

from mpi4py import MPI

try:
    MPI.COMM_SELF.Spawn(sys.argv[1], sys.argv[2:])
except MPI.Exception:
    with open(os.environ["GOLAUNCH_SPAWN_ERRORS"]) as errors:
        failure = json.loads(errors.readlines()[-1])
    print("{type}: {message}".format(**failure["exception"]))
