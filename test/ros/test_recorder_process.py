import os
import signal
import subprocess
import sys

import pytest

from speck_flow.ros.launch import recorder_process

WRAPPER = [sys.executable, "-m", recorder_process.__name__]


def test_recorder_survives_ctrl_c_until_stop_signal():
    recorder = [sys.executable, "-c", "import time; print(flush=True); time.sleep(60)"]
    with subprocess.Popen(
        [*WRAPPER, *recorder], stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.6)
        process.send_signal(recorder_process.STOP_SIGNAL)
        assert process.wait(5) == 0


@pytest.mark.parametrize("recorder", ["true", "no-such-recorder"])
def test_early_exit_of_recorder_is_a_failure(recorder):
    assert subprocess.run([*WRAPPER, recorder], timeout=30).returncode == 1
