"""Keys and a client configuration of a lab's own, so that ssh uses nothing of the user's."""
import subprocess
from pathlib import Path
from typing import Mapping

SSHD = "/usr/sbin/sshd"


def write_ssh_files(folder: Path, addresses: Mapping[str, object]) -> None:
    """Writes host_key for all servers, user_key, and an ssh_config that reaches each host by its name."""
    for key in "host_key", "user_key":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
    names = "".join(f"Host {name}\nHostName {address}\n" for name, address in addresses.items())
    (folder / "ssh_config").write_text(f"""{names}
        Host *
        IdentityFile {folder}/user_key
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        KexAlgorithms curve25519-sha256
        """)
