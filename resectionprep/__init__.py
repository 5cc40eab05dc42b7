"""Resection cavities and regional remnants from post-operative T1w MRI."""

import os
import sys

from resectionprep.system.notices import QuietTensorFlow
from resectionprep.system.resources import prefer_onednn

__version__ = "0.2.0"

# Nipype calls its telemetry server unless these are set before it is imported.
os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"
if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0":
    sys.meta_path.insert(0, QuietTensorFlow)
prefer_onednn(without_training=False)
