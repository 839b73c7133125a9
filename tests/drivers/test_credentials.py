import os

import pytest

from reconciler.drivers.credentials import Credential, CredentialError, credential_for

USER, PASSWORD, HOSTS = (f"RECONCILER_HALL_A_{part}" for part in ("USERNAME", "PASSWORD", "HOSTS"))
BOTH = {USER: "ops", PASSWORD: "s3 cret"}


@pytest.fixture
def find(monkeypatch, tmp_path):
    def finding(variables, files, host="n1-bmc.dc.example"):
        monkeypatch.chdir(tmp_path)
        for name in [name for name in os.environ if name.startswith(("RECONCILER_", "CREDENTIALS_"))]:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return credential_for("hall-a", host)

    return finding


FOUND = {
    "variables": (BOTH, {}),
    "a named file, less its newline": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {"p": b"s3 cret\r\n"}),
    "a file from Notepad": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {"p": "s3 cret".encode("utf-8-sig")}),
    "a file from PowerShell": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {"p": "s3 cret\r\n".encode("utf-16")}),
    "systemd's folder": ({"CREDENTIALS_DIRECTORY": "."}, {USER: b"ops\n", PASSWORD.lower(): b"s3 cret"}),
    "a variable beats a file": (BOTH | {"CREDENTIALS_DIRECTORY": "."}, {PASSWORD: b"old"}),
    "an allowed host": (BOTH | {HOSTS: "pdu-*, *-BMC.dc.example"}, {}),
}
REFUSED = {
    "nothing set": ({}, {}, f"set {USER} and {PASSWORD}"),
    "an empty password": (BOTH | {PASSWORD: ""}, {}, PASSWORD),
    "a missing file": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {}, f"{PASSWORD}_FILE names: No such file"),
    "a huge file": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {"p": b"x" * 5000}, "over 4096 bytes"),
    "not text": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {"p": b"\xff"}, "UTF-8"),
    "broken UTF-16": ({USER: "ops", f"{PASSWORD}_FILE": "p"}, {"p": b"\xff\xfes"}, "UTF-8"),
    "another host": (BOTH | {HOSTS: "*-bmc"}, {}, HOSTS),
    "an empty list of hosts": (BOTH | {HOSTS: ""}, {}, HOSTS),
    "hosts in a file": (BOTH | {"CREDENTIALS_DIRECTORY": "."}, {HOSTS: b"pdu-*\n"}, HOSTS),
}


@pytest.mark.parametrize(("variables", "files"), FOUND.values(), ids=FOUND)
def test_found(find, variables, files):
    credential = find(variables, files)
    assert credential == Credential("ops", "s3 cret")
    assert "cret" not in repr(credential)


@pytest.mark.parametrize(("variables", "files", "words"), REFUSED.values(), ids=REFUSED)
def test_refused(find, variables, files, words):
    with pytest.raises(CredentialError, match=words) as caught:
        find(variables, files)
    assert "cret" not in str(caught.value)
