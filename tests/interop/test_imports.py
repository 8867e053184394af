import subprocess
import sys


def test_importing_forgec_imports_no_large_library():
    script = "import sys, forgec; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    names = set(imported.stdout.split())
    assert "forgec" in names and not names & {"torch", "cupy", "jax", "llvmlite"}
