import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedmeta.kernels

KERNEL = """
from fedmeta.kernels.compiling import kernel
from fedmeta.kernels.inner.size import SIZE
from part import part

whole = kernel(lambda: SIZE + part())
print(whole(), len(whole.stats.cache_hits))
"""
ROUTINE = "from fedmeta.kernels.compiling import routine\npart = routine(lambda: {})"


@pytest.mark.slow
def test_a_kernel_on_disk_serves_until_a_file_that_it_draws_on_changes(tmp_path):
    ((kernels := tmp_path / "fedmeta" / "kernels") / "inner").mkdir(parents=True)
    (kernels.parent / "__init__.py").touch()
    shutil.copy(Path(fedmeta.kernels.__file__).with_name("compiling.py"), kernels)
    (tmp_path / "whole.py").write_text(KERNEL)

    def result_and_hits(size, part):
        (kernels / "inner" / "size.py").write_text(f"SIZE = {size}")
        (tmp_path / "part.py").write_text(ROUTINE.format(part))
        command = [sys.executable, "-B", tmp_path / "whole.py"]
        return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True).strip()

    found = [result_and_hits(*each) for each in ((10, 1), (10, 1), (10, 2), (20, 2))]
    assert found == ["11 0", "11 1", "12 0", "22 0"]
