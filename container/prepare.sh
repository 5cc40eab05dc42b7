#!/bin/sh
# Install pinned libraries, resectionprep with its weights, and TemplateFlow's template, all under one folder.
# Usage: prepare.sh PREFIX
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)

/usr/bin/python3 -m venv "$1/venv"
"$1/venv/bin/pip" install --quiet --no-cache-dir --no-deps --requirement "$source/container/requirements.txt" "$source"
"$1/venv/bin/pip" check

TEMPLATEFLOW_HOME=$1/templateflow "$1/venv/bin/python" - <<'PYTHON'
from templateflow import api

from resectionprep.data import MNI
from resectionprep.registration.mni import template_file

api.get(MNI, resolution=1, desc=None, suffix="T1w")
print(template_file())
PYTHON
chmod -R a+rX "$1"
