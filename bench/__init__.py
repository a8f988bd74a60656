"""The benchmarks: croft against its peers and the limits of the machine. See scripts/bench."""

import os

# These libraries report on their use unless told not to before they are imported.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1"
)
