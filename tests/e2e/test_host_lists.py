"""Which hosts mcscope collect asks ssh for. A script stands in for ssh, so nothing is contacted."""
import pytest

from tests.support.harness import mcscope


@pytest.fixture
def collect(tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text(f'#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done\necho "$2" >>{tmp_path}/asked\nexit 255\n')
    ssh.chmod(0o755)
    (tmp_path / "asked").touch()

    def run(hosts, *options):
        done = mcscope("collect", f"--hosts={hosts}", "-o", tmp_path / "out", "--no-snapshot", *options, status=2,
                       env={"PATH": str(tmp_path)})
        return sorted((tmp_path / "asked").read_text().split()), done.stderr

    return run


@pytest.mark.parametrize("hosts, expected", [
    ("node[08-11]", "node08 node09 node10 node11"),
    ("n[9-10,007]", "n007 n10 n9"),
    ("r[1-2]n[1,3].ib", "r1n1.ib r1n3.ib r2n1.ib r2n3.ib"),
    ("b, a\nroot@c,,a", "a b root@c"),
    ("# rack 1, see a/b\r\nn1 slots=4 max_slots=8  # old\r\n\r\nn2\tslots = 4\nn1 slots=2\n#n3", "n1 n2"),
    ("n1:4\nn2:16 ifhn=n2-ib\nfd00::1\nn3 username=bob", "bob@n3 fd00::1 n1 n2"),
    ("n1 4 all.q@n1 UNDEFINED\nn2 8 all.q@n2 UNDEFINED", "n1 n2"),
])
def test_lists_expand_as_in_slurm(collect, hosts, expected):
    asked, errors = collect(hosts)
    assert asked == expected.split()
    assert "ssh could not log in" in errors and "no host sent a capture" in errors


def test_a_hostfile_is_read(collect, tmp_path):
    (tmp_path / "hosts").write_text("\ufeffn1 slots=4\nn2 slots=4 # spare\n")
    assert collect(tmp_path / "hosts")[0] == ["n1", "n2"]


@pytest.mark.parametrize("hosts, words", [
    ("n[3-1]", "'3-1' runs backwards"),
    ("n[1-", "[ without a ]"),
    ("n1]", "] without a ["),
    ("n[a-b]", "not a number"),
    ("n[]", "not a number"),
    ("n[0-4294967295]", "more than 4,096"),
    ("a[1-99]b[1-99]", "more than 4,096"),
    ("a,-v", "'-v' is not a host name"),
    ("../a", "No such file"),
    ("a;b", "not a host name"),
    ("x@a,y@a", "the same host"),
    (",", "names no host"),
])
def test_a_bad_list_is_refused_before_any_host_is_asked(collect, hosts, words):
    asked, errors = collect(hosts)
    assert asked == [] and words in errors


@pytest.mark.parametrize("options, words", [
    ("-i n3=eth0", "-i: n3 is not among --hosts"),
    ("-i n[1-2]=eth0,n2=eth1", "-i: both eth0 and eth1 are given for n2"),
    ("-d mlx5_0 -d mlx5_1", "-d: both mlx5_0 and mlx5_1 are given for all hosts"),
    ("-i n1=", "-i: 'n1=' is not HOSTS=NAME"),
    ("-i n1=eth0,eth1", "-i: 'eth1' is not HOSTS=NAME"),
    ("-i n[2-1]=eth0", "-i: '2-1' runs backwards"),
    ("--push --agent /opt/mcscope", "--push-file names one here"),
    ("--push-file /nowhere", "--push-file: /nowhere: No such file"),
    ("--push-file /etc/passwd", "is not a program"),
    ("--push-file /bin/true --push-file /bin/false", "are for the same architecture"),
])
def test_bad_ports_and_files_to_push_are_refused_before_any_host_is_asked(collect, options, words):
    asked, errors = collect("n[1-2]", *options.split())
    assert asked == [] and words in errors
