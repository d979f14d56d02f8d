"""A chain of $STEPS times /bin/true, recorded in $DAGSTER_HOME: with_dagster.py in-process|default

One process is Dagster's fastest way. By default each step gets a process of its own, as in etld.
"""

import os
import subprocess
import sys

import dagster


def true() -> None:
    subprocess.run(["/bin/true"], check=True)


def chain() -> None:
    step = dagster.op(ins={"after": dagster.In(dagster.Nothing)}, out=dagster.Out(dagster.Nothing))(true)
    last = step.alias("s0")()
    for number in range(1, int(os.environ["STEPS"])):
        last = step.alias(f"s{number}")(after=last)


def job() -> dagster.JobDefinition:
    return dagster.job(chain)


if __name__ == "__main__":
    instance = dagster.DagsterInstance.get()
    if sys.argv[1] == "default":
        dagster.execute_job(dagster.reconstructable(job), instance, raise_on_error=True)
    else:
        job().execute_in_process(instance=instance)
