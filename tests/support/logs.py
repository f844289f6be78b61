"""Lines of real logs, and their diagnosis."""

import io

from repro.diagnosis import logfile
from repro.diagnosis.diagnose import diagnose

MODES = "with model config: [rnn_mode, rnn_input_mode, rnn_direction_mode]: {}, 0, 0 , "

SIZES = "[num_layers, input_size, num_units, dir_count, "

OLD_CONFIG = f"Failed to call ThenRnnForward {MODES.format(2)}{SIZES}seq_length, batch_size]: [1, 300, 512, 1, 5521, 128]"  # noqa: E501

NEW_CONFIG = f"Failed to call DoRnnBackward {MODES.format(3)}{SIZES}max_seq_length, batch_size, cell_num_units]: [2, 6, 8, 2, 12, 256, 0] "  # noqa: E501


def explain(text):
    data = text if isinstance(text, bytes) else text.encode()
    return diagnose(logfile.read_chunks(io.BufferedReader(io.BytesIO(data)), "log"))
