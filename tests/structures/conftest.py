import socket

import pytest
from pymatgen.core import SETTINGS

from tests.structures.crystals import rocksalt, silicon, summary, zincblende
from tests.structures.stub_server import KEY, stub_server


@pytest.fixture(autouse=True)
def no_key_and_only_loopback(monkeypatch):
    """The developer's own key is never used, and no host but this one is looked up."""
    monkeypatch.delenv("MP_API_KEY", raising=False)
    monkeypatch.delitem(SETTINGS, "PMG_MAPI_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"tried to contact {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def mp_server(monkeypatch, no_key_and_only_loopback):
    """The stub, with a few materials, as the Materials Project of this test."""
    documents = [
        summary("mp-1", rocksalt("Hg", "Te").get_primitive_structure(), 225, 0.2),
        summary("mp-2730", zincblende(), 216, 0.0),
        summary("mp-aaaaaaft", silicon(), 227, 0.0, numeric_id="mp-149"),
        summary("mp-aaavwyxj", rocksalt(), 225, 0.0),
        summary("mp-3200000", rocksalt("Sc", "Bi"), 225, 0.0, batch_id="gnome_r2scan_statics"),
    ]
    with stub_server(documents) as server:
        monkeypatch.setenv("MP_API_KEY", KEY)
        monkeypatch.setenv("MP_API_ENDPOINT", server.url)
        yield server
