from benchmarks.measure_long_flight import fly_across_wraparound
from speck_flow.chip.clock import WRAP_US
from support.ros_markers import needs_ros


@needs_ros
def test_graph_skips_no_window_at_counter_wraparound(tmp_path):
    progress = fly_across_wraparound(2, 20, tmp_path)
    assert progress["summary"]["outcome"] == "completed"
    assert progress["last_t_us"] > WRAP_US + 1_000_000
    assert progress["answered_count"] > 400 and progress["skipped_count"] == 0
