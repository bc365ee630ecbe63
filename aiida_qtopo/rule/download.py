"""The public lists of Ma et al., Nano Lett. 23, 772 (2023): from QTOPO_DATA_DIR, or downloaded once."""

import os
from pathlib import Path

import pooch

from aiida_qtopo.errors import Refusal

REPOSITORY = "https://raw.githubusercontent.com/andrewma8/topogivity/b581c2111ed1ab58a224dc8eaff35ccf3f1a7f2f"
FOLDER = "topogivity"
CANDIDATES = "high_confidence_predictions_in_discovery_space.txt"
SHA256 = {
    "case1_ccmp.txt": "6f760842a19add0526172d4c8fefe0504926fd3984c3f5ce5c8a087b6a107ae4",
    "case3_ccmp.txt": "e22967f1ba5c14e74f0fbdae503be9531eadbf489c088321fa5a6f010050639f",
    "tci_ccmp.txt": "6037b9e8b7e3ae0400315cd960354b5b738861c47be6cb6e179f3349f655faf7",
    "ti_ccmp.txt": "1075d37e25619e557f3a89e4334466fb758cad9d39f728e61d6a539b2f214705",
    CANDIDATES: "ade13a9e155d7c0eb8d250e78b02262a31d3c8cc400c9a9f8291d290e1c9ed0a",
}
TIMEOUT_S = 15


def list_file(name: str) -> Path:
    """The path of one list, with its checksum verified. With QTOPO_DATA_DIR set, nothing is downloaded."""
    url = f"{REPOSITORY}/{'results' if name == CANDIDATES else 'raw_data'}/{name}"
    if data_folder := os.environ.get("QTOPO_DATA_DIR"):
        path = Path(data_folder).expanduser() / FOLDER / name
        if not path.is_file():
            raise Refusal(f"{name} is missing. Download {url} and save it as {path}, or unset QTOPO_DATA_DIR.")
        if pooch.file_hash(str(path)) != SHA256[name]:
            raise Refusal(f"{path} is not the published file (its checksum differs). Download it again from {url}.")
        return path
    cache = pooch.os_cache("aiida-qtopo") / FOLDER
    try:
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_S)
        return Path(pooch.retrieve(url, SHA256[name], fname=name, path=cache, downloader=downloader))
    except (OSError, ValueError) as cause:  # ValueError is a wrong checksum
        what = "the download has the wrong checksum" if type(cause) is ValueError else type(cause).__name__
        raise Refusal(
            f"{name} is missing and could not be downloaded ({what}). Get {url} and save it as {cache / name}, "
            f"or set QTOPO_DATA_DIR to a folder that holds {FOLDER}/{name}. The files beside it are needed too: "
            f"{', '.join(other for other in SHA256 if other not in (name, CANDIDATES))}."
        ) from cause
