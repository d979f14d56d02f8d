"""A chain of /bin/true, recorded in $DAGSTER_HOME: with_dagster.py STEPS

It runs in one process, which is Dagster's fastest way; by default each step would start Python again.
"""

import subprocess
import sys

import dagster


def true() -> None:
    subprocess.run(["/bin/true"], check=True)


def chain() -> None:
    step = dagster.op(ins={"after": dagster.In(dagster.Nothing)}, out=dagster.Out(dagster.Nothing))(true)
    last = step.alias("s0")()
    for number in range(1, int(sys.argv[1])):
        last = step.alias(f"s{number}")(after=last)


dagster.job(chain).execute_in_process(instance=dagster.DagsterInstance.get())
