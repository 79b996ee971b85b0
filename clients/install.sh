#!/bin/sh
# Installs fedmeta, from the working folder, into the new virtual environment $1, with a PyTorch that has no CUDA.
# FEDMETA_EXTRAS may name extras, such as `pretrained`.
set -eu
"${PYTHON:-python3}" -m venv "$1"
install="$1/bin/pip install --quiet --no-cache-dir --constraint constraints.txt"
torch=$(grep '^torch==' constraints.txt)

# pip's default index has only the CUDA build. A mirror may have the other, and uv knows where PyTorch publishes it.
if ! $install "$torch+cpu"; then
    $install uv
    "$1/bin/uv" pip install --quiet --no-cache --python "$1/bin/python" --torch-backend cpu \
        --constraint constraints.txt "$torch"
fi
$install ".${FEDMETA_EXTRAS:+[$FEDMETA_EXTRAS]}"
"$1/bin/python" -c 'import torch; assert torch.version.cuda is None, "this PyTorch is a CUDA build"'
