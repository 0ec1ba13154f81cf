import pytest

from marl_ray.support.machine import memory

VERSIONS = [
    ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
    ("4:memory:/unseen", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
]


@pytest.mark.parametrize(("line", "group", "names"), VERSIONS)
def test_a_containers_limit_is_the_memory_that_there_is(tmp_path, line, group, names):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    (folder := tmp_path / "sys/fs/cgroup" / group).mkdir(parents=True)
    (folder / names[1]).write_text("600\n")
    (folder / "memory.stat").write_text(f"anon 500\n{names[2]} 100\n")
    (folder / names[0]).write_text("max\n")
    assert memory(tmp_path).total > 2**20
    (folder / names[0]).write_text("1000\n")
    assert memory(tmp_path) == (1000, 500)
