import subprocess
import sys

SCRIPT = """
import sys
import headrace as hr

hr.Field((), "bfloat16")
loader = hr.Loader(hr.from_arrays({"x": [1]}), 1)
for adapter in (hr.adapters.to_keras, hr.adapters.to_tf_data):
    try:
        adapter(loader)
    except ImportError as error:
        print(str(error).split(" before ")[0])
print({"accelerate", "jax", "keras", "lightning", "tensorflow", "torch"} & set(sys.modules))
"""


def test_no_framework_is_imported_unasked():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert output.splitlines() == ["Import keras", "Import tensorflow", "set()"]
