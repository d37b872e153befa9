"""The lab's fabric: nine hosts on three leaves, each leaf linked to both spines."""
from ipaddress import IPv6Address

HOSTS = [f"node{number:02}" for number in range(9)]
LEAVES = ["leaf0", "leaf1", "leaf2"]
SPINES = ["spine0", "spine1"]
SM_HOST = HOSTS[0]

Port = tuple[str, int]

_CABLES: list[tuple[Port, Port]] = [
    *(((host, 1), (LEAVES[number % 3], number // 3 + 1)) for number, host in enumerate(HOSTS)),
    *(((leaf, 7 + up), (spine, 1 + down)) for down, leaf in enumerate(LEAVES) for up, spine in enumerate(SPINES)),
]
PEERS: dict[Port, Port] = dict(_CABLES) | {far: near for near, far in _CABLES}


def guid_of(node: str) -> int:
    if node in HOSTS:
        return 0x2c90300a10000 + 0x10 * HOSTS.index(node)
    return 0x2c90300a11000 + (LEAVES + SPINES).index(node)


def gid_of(host: str) -> str:
    return str(IPv6Address(0xfe80 << 112 | guid_of(host) + 1))


def net_file(slow_hosts: set[str]) -> str:
    """In the form that ibsim reads."""
    lines = []
    for node in HOSTS + LEAVES + SPINES:
        if node in HOSTS:
            lines += [f"caguid={guid_of(node):#x}", f'Ca 1 "{node}" # "{node} HCA-1"']
        else:
            lines += [f"switchguid={guid_of(node):#x}", f'Switch 8 "{node}" # "{node}" enhanced port 0 lid 0 lmc 0']
        for (near, port), (far, far_port) in sorted(PEERS.items()):
            if near == node:
                own = "lid 0 lmc 0 " if node in HOSTS else ""
                speed = "SDR" if {near, far} & slow_hosts else "QDR"
                lines.append(f'[{port}] "{far}"[{far_port}] # {own}"{far}" lid 0 4x{speed}')
        lines.append("")
    return "\n".join(lines)
