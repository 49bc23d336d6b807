"""The linear algebra of an extended Kalman filter. The models are in the modules that use it."""

import numpy as np


class KalmanFilter:
    """A state vector (N,) and its covariance (N, N)."""

    def __init__(self, standard_deviations: np.ndarray) -> None:
        """Start at zero, with uncorrelated errors of `standard_deviations` (N,)."""
        self.state = np.zeros(len(standard_deviations))
        self.covariance = np.diag(standard_deviations**2)
        self.variances = self.covariance.reshape(-1)[:: len(self.state) + 1]  # a writable view

    def get_pair(self, index: int) -> complex:
        """Return the states `index` and `index + 1` as one complex number."""
        return complex(self.state.item(index), self.state.item(index + 1))

    def set_pair(self, index: int, value: complex) -> None:
        """Set the states `index` and `index + 1`, leaving their covariance."""
        self.state[index], self.state[index + 1] = value.real, value.imag

    def propagate_covariance(self, transition: np.ndarray, process_noise: np.ndarray) -> None:
        """Apply the state transition's Jacobian (N, N) and add `process_noise` variances (N,)."""
        propagated = transition.dot(self.covariance).dot(transition.T)
        np.add(propagated, propagated.T, out=self.covariance)  # rounding breaks the symmetry
        self.covariance *= 0.5
        self.variances += process_noise

    def reset_state(self, index: int, value: float, standard_deviation: float) -> None:
        """Reinitialise one state, uncorrelated with the others."""
        self.state[index] = value
        self.covariance[index] = self.covariance[:, index] = 0.0
        self.variances[index] = standard_deviation**2

    def transform_covariance(self, index: int, jacobian: np.ndarray) -> None:
        """Make the errors of M states from `index` on equal `jacobian` (M, N) times the error."""
        rows = slice(index, index + len(jacobian))
        self.covariance[rows] = jacobian.dot(self.covariance)
        self.covariance[:, rows] = self.covariance.dot(jacobian.T)

    def update_scalar(
        self, jacobian: np.ndarray, innovation: float, variance: float, gate: float
    ) -> bool:
        """Fuse one measurement, unless its innovation exceeds `gate` standard deviations.

        Args:
            jacobian: The derivative of the measurement by the state, (N,).
            innovation: The measurement minus its prediction.
            variance: The variance of the measurement's noise.
            gate: The limit on the normalised innovation.

        Returns:
            Whether the measurement was fused.
        """
        cross_covariance = self.covariance.dot(jacobian)
        innovation_variance = float(jacobian.dot(cross_covariance)) + variance
        if not innovation * innovation <= gate * gate * innovation_variance:
            return False
        gain = cross_covariance / innovation_variance
        self.state += gain * innovation
        self.covariance -= gain[:, None] * cross_covariance
        return True

    def update_pair(
        self, jacobian: np.ndarray, innovation: complex, variance: float, gate: float
    ) -> bool:
        """As `update_scalar`, for two components of equal noise. `jacobian` is (2, N)."""
        cross_covariance = jacobian.dot(self.covariance)
        (xx, xy), (_, yy) = cross_covariance.dot(jacobian.T).tolist()
        xx, yy = xx + variance, yy + variance
        x, y, determinant = innovation.real, innovation.imag, xx * yy - xy * xy
        if not 0 <= yy * x * x - 2 * xy * x * y + xx * y * y < gate * gate * determinant:
            return False
        gain = (np.array(((yy, -xy), (-xy, xx))) / determinant).dot(cross_covariance)
        self.state += np.dot((x, y), gain)
        self.covariance -= gain.T.dot(cross_covariance)
        return True
