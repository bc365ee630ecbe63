"""A test double for both the DFT program and `qtopo-analysis`. It computes nothing, and does as its script says.

It needs only the standard library, so a job costs a few milliseconds.
"""

import json
import sys
import time
from pathlib import Path


def act(folder, formula, step):
    """Log the job, wait, and fail if told to. Returns what the script says of the material."""
    script = json.loads((folder / "script.json").read_text())
    part = script["default"] | script["materials"].get(formula, {})

    def log(event):
        with (folder / "jobs.jsonl").open("a") as file:
            file.write(json.dumps({"formula": formula, "step": step, "event": event, "time": time.time()}) + "\n")

    log("start")
    time.sleep(part["delay_s"] if step == part["delay_in"] else 0)
    log("end")
    if step == part["fail_in"]:
        sys.exit(f"The stand-in was told to fail in {step}")
    return part


def dft(folder):
    job = json.loads(Path("job.json").read_text())
    Path("done.json").write_text(json.dumps({"moment_bohr": act(folder, job["formula"], job["step"])["moment_bohr"]}))


def analysis(folder, request_file, result_file):
    request = json.loads(Path(request_file).read_text())
    job = json.loads(Path(request["folders"][0], "job.json").read_text())
    part = act(folder, job["formula"], "analysis")
    if len(request["folders"]) < part["rounds"]:
        result = {"status": "more", "kpoints": [[0.1, 0.2, 0.3]], "note": "an invented round"}
    else:
        result = {"status": "done", "verdict": part["result"] | {"formula": job["formula"]}}
    Path(result_file).write_text(json.dumps(result | {"analysis_version": job["analysis_version"]}))


if __name__ == "__main__":
    {"dft": dft, "analysis": analysis}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
