"""The job that reads the wave functions where they lie, and brings back a verdict or the next k-points."""

import json
from typing import Any

from aiida import orm
from aiida.common import CalcInfo, CodeInfo
from aiida.common.folders import Folder
from aiida.engine import CalcJob, CalcJobProcessSpec, ExitCode
from aiida.parsers import Parser

from aiida_qtopo.topology.verdict import ANALYSIS_VERSION

_REQUEST, _RESULT, _LOG = "request.json", "result.json", "analysis.log"


class AnalysisCalculation(CalcJob):
    """One round of `qtopo-analysis`."""

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:
        super().define(spec)
        spec.input_namespace("states", valid_type=orm.RemoteData, dynamic=True, help="Folders with wave functions.")
        spec.input_namespace("bands", valid_type=orm.BandsData, dynamic=True, help="Energies at further k-points.")
        spec.input("parameters", valid_type=orm.Dict, help="`electrons`, `fermi_ev`, and the program's `settings`.")
        spec.input("previous", valid_type=orm.RemoteData, required=False, help="The folder of the round before.")
        options = spec.inputs["metadata"]["options"]
        options["parser_name"].default = "qtopo.analysis"
        options["withmpi"].default = False
        spec.output("result", valid_type=orm.Dict, required=False, help="The verdict, in the last round.")
        spec.output(
            "kpoints", valid_type=orm.KpointsData, required=False, help="What to compute next, in other rounds."
        )
        spec.exit_code(300, "ERROR_NO_RESULT", "The analysis program left no result: {log}", invalidates_cache=True)
        spec.exit_code(
            301,
            "ERROR_WRONG_VERSION",
            "The analysis program there is version {theirs}, and this one is {ours}. Install the same release on both.",
            invalidates_cache=True,
        )
        spec.exit_code(400, "ERROR_REFUSED", "{message}", invalidates_cache=True)

    def prepare_for_submission(self, folder: Folder) -> CalcInfo:
        request = self.inputs.parameters.get_dict()
        request["folders"] = [self.inputs.states[label].get_remote_path() for label in sorted(self.inputs.states)]
        request["previous"] = self.inputs.previous.get_remote_path() if "previous" in self.inputs else None
        request["samples"] = self._samples(request["electrons"])
        with folder.open(_REQUEST, "w") as file:
            json.dump(request, file)

        code = CodeInfo()
        code.code_uuid = self.inputs.code.uuid
        code.cmdline_params = [_REQUEST, _RESULT]
        code.stdout_name = _LOG
        code.join_files = True
        job = CalcInfo()
        job.codes_info = [code]
        job.retrieve_list = [_RESULT, _LOG]
        return job

    def _samples(self, electrons: int) -> dict[str, list[Any]]:
        samples: dict[str, list[Any]] = {"kpoints": [], "valence_ev": [], "conduction_ev": []}
        for _, bands in sorted(self.inputs.bands.items()):
            energies_ev = bands.get_bands()
            energies_ev = energies_ev.reshape(energies_ev.shape[-2:])  # some parsers add a spin axis of length one
            samples["kpoints"] += bands.get_kpoints().tolist()
            samples["valence_ev"] += energies_ev[:, electrons - 1].tolist()
            samples["conduction_ev"] += energies_ev[:, electrons].tolist()
        return samples


class AnalysisParser(Parser):
    def parse(self, **kwargs: Any) -> ExitCode | None:
        files = self.retrieved.base.repository
        try:
            result = json.loads(files.get_object_content(_RESULT, mode="rb"))
        except (FileNotFoundError, json.JSONDecodeError):
            log = files.get_object_content(_LOG, mode="r").splitlines() if _LOG in files.list_object_names() else []
            return self.exit_codes.ERROR_NO_RESULT.format(log=log[-1] if log else "it was stopped, or never started")

        if result["analysis_version"] != ANALYSIS_VERSION:
            return self.exit_codes.ERROR_WRONG_VERSION.format(theirs=result["analysis_version"], ours=ANALYSIS_VERSION)
        if result["status"] == "refused":
            return self.exit_codes.ERROR_REFUSED.format(message=result["message"])
        if result["status"] == "done":
            self.out("result", orm.Dict(result["verdict"]))
        else:
            kpoints = orm.KpointsData(description=result["note"])
            kpoints.set_kpoints(result["kpoints"])
            self.out("kpoints", kpoints)
        return None
