"""A verdict as a node."""

import json
from collections.abc import Mapping
from typing import Any

from aiida import orm

FORMAT_VERSION = 1
_EVIDENCE_FILE = "evidence.json"


class VerdictData(orm.Data):
    """The verdict's fields are attributes, so queries can filter on them. The bulkier evidence is a file."""

    def __init__(self, verdict: Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        fields = dict(verdict)
        self.base.repository.put_object_from_bytes(json.dumps(fields.pop("evidence")).encode(), _EVIDENCE_FILE)
        self.base.attributes.set_many(fields | {"format_version": FORMAT_VERSION})

    def to_dict(self) -> dict[str, Any]:
        """Every field but the evidence."""
        return dict(self.base.attributes.all)

    @property
    def evidence(self) -> dict[str, Any]:
        return json.loads(self.base.repository.get_object_content(_EVIDENCE_FILE, mode="rb"))
