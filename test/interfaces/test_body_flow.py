from speck_flow.core.signals import MeanFlow
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.interfaces.body_flow import WindowLengthEstimator, convert_mean_flow


def test_span_follows_window_length_across_loss_and_clock_jumps():
    times_us = {0: 5000, 2: 15_000, 3: 20_000, 7: 40_000, 8: 900_000, 9: 5000}
    flows = [MeanFlow(t_us, sequence, 1, 1, 0, 0, 1) for sequence, t_us in times_us.items()]
    estimator = WindowLengthEstimator()
    assert [estimator.update(flow) for flow in flows] == [None, None, *[5000] * 4]
    calibration = CameraCalibration(0, False, 100)
    assert convert_mean_flow(flows[-1], calibration, estimator.window_us).span_us == 5000
