"""Print a hybrid model's mean flow error under each unverified variation of chip behavior.

./run exec python benchmarks/measure_chip_variations.py [MODEL]
"""

import argparse

from speck_flow.evaluation.sequences import make_simulated_sequences
from speck_flow.flow.model import load_model
from support.chip_variations import CHIP_VARIATIONS, compute_mean_flow_error, simulate_windows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="paper", help="a shipped model or a model file")
    model = load_model(parser.parse_args().model)
    for sequence_name in make_simulated_sequences():
        windows = simulate_windows(sequence_name)
        for variation_name, variation in CHIP_VARIATIONS.items():
            error = compute_mean_flow_error(model, windows, **variation)
            print(f"{sequence_name}, {variation_name}: {error:.3f}")


if __name__ == "__main__":
    main()
