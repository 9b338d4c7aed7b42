"""Prints the results of `verify`."""

from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.verdicts import verdict_details
from gpufleet_cli.verify.runner import Run
from gpufleet_proto.verdicts_pb2 import Verdict

_AGREEMENT = {
    True: "The run bears out the verdict, ",
    False: "The run DISAGREES with the verdict, ",
    None: "The run neither bears out nor refutes the verdict, ",
}


def show_runs(runs: Sequence[Run], verdicts: Sequence[Verdict]) -> None:
    out = Printer()
    for run in runs:
        ran_on = {"gpu": f"ran on {', '.join(run.devices)}", "cpu": "ran on the CPU"}
        ran_on["imported"] = "was imported, and no kernel was run"
        outcome = ran_on.get(run.outcome, run.outcome.replace("-", " "))
        headline = (
            f"{run.distribution or run.framework} {run.version} {outcome} ({run.seconds:g} s)"
        )
        out.line(plain(headline, "bold red" if run.is_broken else "bold"))
        if run.error:
            out.line(run.error, indent=2)
        out.line(_AGREEMENT[run.agrees], status(run.verdict), ".", indent=2)
        if run.is_broken and not run.agrees:
            out.findings(run.findings)
    refuted = {run.framework for run in runs if run.agrees is False}
    refuted -= {run.framework for run in runs if run.agrees and run.verdict != "ok"}
    if not runs:
        out.line("Nothing was run, as it has no GPU package that verify can import.")
    elif not_run := {verdict.framework for verdict in verdicts} - {run.framework for run in runs}:
        out.line(f"Not run, as it has no module to import: {', '.join(sorted(not_run))}.")
    verdict_details(out, [verdict for verdict in verdicts if verdict.framework not in refuted])
